-- The tables that several steps fill.

create table _polars_ml.model_metrics (
    run_id bigint, step integer, row_index bigint,
    segment varchar,
    metric varchar,
    value double
);
comment on table _polars_ml.model_metrics is 'One row per step, segment and figure.';
comment on column _polars_ml.model_metrics.segment is
    'The value of the `by` column, as text. NULL without `by`.';
comment on column _polars_ml.model_metrics.metric is
    'The name of the figure, such as n_rows, n_dropped, inertia or r2.';
comment on column _polars_ml.model_metrics.value is 'The figure.';

create table _polars_ml.model_features (
    run_id bigint, step integer, row_index bigint,
    feature varchar,
    column_name varchar,
    element integer,
    is_category boolean,
    mean double,
    std double,
    missing_share double
);
comment on table _polars_ml.model_features is
    'One row per step and feature, in the order that the step took them.';
comment on column _polars_ml.model_features.feature is
    'A column, or one element of an Array column, as in embedding[3].';
comment on column _polars_ml.model_features.column_name is 'The column that holds the feature.';
comment on column _polars_ml.model_features.element is
    'The place in an Array column, from 0. NULL for other columns.';
comment on column _polars_ml.model_features.is_category is
    'Whether the column holds labels rather than numbers.';
comment on column _polars_ml.model_features.mean is 'The mean in the training rows.';
comment on column _polars_ml.model_features.std is 'The standard deviation in the training rows.';
comment on column _polars_ml.model_features.missing_share is
    'The fraction of training rows that miss the feature.';

create table _polars_ml.feature_scaling (
    run_id bigint, step integer, row_index bigint,
    feature varchar,
    mean double,
    std double
);
comment on table _polars_ml.feature_scaling is 'One row per feature of a step that standardizes.';
comment on column _polars_ml.feature_scaling.feature is
    'A column, or one element of an Array column, as in embedding[3].';
comment on column _polars_ml.feature_scaling.mean is 'What is subtracted.';
comment on column _polars_ml.feature_scaling.std is
    'What the difference is divided by. 0 for a constant, which becomes 0.';

create table _polars_ml.cluster_summary (
    run_id bigint, step integer, row_index bigint,
    cluster integer,
    n_rows bigint,
    share double,
    inertia double
);
comment on table _polars_ml.cluster_summary is 'One row per cluster or latent class.';
comment on column _polars_ml.cluster_summary.cluster is 'The cluster, numbered from 0.';
comment on column _polars_ml.cluster_summary.n_rows is
    'The training rows in it, unweighted. Persons, for a latent class.';
comment on column _polars_ml.cluster_summary.share is 'Its weighted fraction of the whole.';
comment on column _polars_ml.cluster_summary.inertia is
    'The sum of squared distances to its centroid. NULL for a latent class.';
