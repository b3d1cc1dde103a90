-- The tables of KNN.

create table _polars_ml.knn_selection (
    run_id bigint, step integer, row_index bigint,
    k integer,
    score double,
    is_best boolean
);
comment on table _polars_ml.knn_selection is
    'One row per number of neighbours, when a list was tried.';
comment on column _polars_ml.knn_selection.k is 'The number of neighbours.';
comment on column _polars_ml.knn_selection.score is
    'The leave-one-out accuracy for classes, or R² for numbers.';
comment on column _polars_ml.knn_selection.is_best is 'Whether the model keeps this k.';

create table _polars_ml.knn_target (
    run_id bigint, step integer, row_index bigint,
    column_name varchar,
    task varchar,
    dtype varchar
);
comment on table _polars_ml.knn_target is 'One row per KNN step.';
comment on column _polars_ml.knn_target.column_name is 'The target column.';
comment on column _polars_ml.knn_target.task is 'Whether it predicts classes or numbers.';
comment on column _polars_ml.knn_target.dtype is 'The Polars type of the predictions.';

create table _polars_ml.knn_classes (
    run_id bigint, step integer, row_index bigint,
    class_index integer,
    label varchar,
    stored varchar,
    n_rows bigint
);
comment on table _polars_ml.knn_classes is 'One row per class of a KNN target.';
comment on column _polars_ml.knn_classes.class_index is 'The class, numbered from 0.';
comment on column _polars_ml.knn_classes.label is 'The class as text.';
comment on column _polars_ml.knn_classes.stored is
    'The text from which the label is restored in its own type.';
comment on column _polars_ml.knn_classes.n_rows is 'The training rows of the class.';

create table _polars_ml.knn_rows (
    run_id bigint, step integer, row_index bigint,
    features double[],
    class_index integer,
    value double
);
comment on table _polars_ml.knn_rows is 'One row per training row of a KNN step.';
comment on column _polars_ml.knn_rows.features is 'Its features, in the order of model_features.';
comment on column _polars_ml.knn_rows.class_index is
    'Its class in knn_classes. NULL for a numeric target.';
comment on column _polars_ml.knn_rows.value is 'Its target. NULL for classes.';
