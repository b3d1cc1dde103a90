-- The tables of PCA.

create table _polars_ml.pca_variance (
    run_id bigint, step integer, row_index bigint,
    component integer,
    variance double,
    share double,
    cumulative_share double
);
comment on table _polars_ml.pca_variance is 'One row per principal component.';
comment on column _polars_ml.pca_variance.component is 'The component, numbered from 1.';
comment on column _polars_ml.pca_variance.variance is 'The variance of its scores.';
comment on column _polars_ml.pca_variance.share is 'Its fraction of the total variance.';
comment on column _polars_ml.pca_variance.cumulative_share is
    'The fraction of this and all earlier components.';

create table _polars_ml.pca_loadings (
    run_id bigint, step integer, row_index bigint,
    component integer,
    feature varchar,
    loading double
);
comment on table _polars_ml.pca_loadings is 'One row per principal component and feature.';
comment on column _polars_ml.pca_loadings.component is 'The component, numbered from 1.';
comment on column _polars_ml.pca_loadings.feature is
    'A column, or one element of an Array column, as in embedding[3].';
comment on column _polars_ml.pca_loadings.loading is
    'The weight of the feature. Each component has unit length.';
