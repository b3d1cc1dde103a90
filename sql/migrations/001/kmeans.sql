-- The tables of KMeans and ChooseK.

create table _polars_ml.cluster_centroids (
    run_id bigint, step integer, row_index bigint,
    cluster integer,
    feature varchar,
    value double
);
comment on table _polars_ml.cluster_centroids is 'One row per cluster and feature.';
comment on column _polars_ml.cluster_centroids.cluster is 'The cluster, numbered from 0.';
comment on column _polars_ml.cluster_centroids.feature is
    'A column, or one element of an Array column, as in embedding[3].';
comment on column _polars_ml.cluster_centroids.value is
    'The centroid, in the units that the step was given.';

create table _polars_ml.cluster_profiles (
    run_id bigint, step integer, row_index bigint,
    cluster integer,
    feature varchar,
    mean double,
    overall_mean double,
    z double
);
comment on table _polars_ml.cluster_profiles is
    'One row per cluster and model input, in original units even after PCA.';
comment on column _polars_ml.cluster_profiles.cluster is 'The cluster, numbered from 0.';
comment on column _polars_ml.cluster_profiles.feature is
    'A column, or one element of an Array column, as in embedding[3].';
comment on column _polars_ml.cluster_profiles.mean is 'The mean in the cluster.';
comment on column _polars_ml.cluster_profiles.overall_mean is 'The mean over all clusters.';
comment on column _polars_ml.cluster_profiles.z is
    'The difference of the two, in overall standard deviations.';

create table _polars_ml.kmeans_steps (
    run_id bigint, step integer, row_index bigint,
    iteration integer,
    cluster integer,
    feature varchar,
    value double,
    inertia double
);
comment on table _polars_ml.kmeans_steps is
    'One row per Lloyd iteration, cluster and feature, with history=True.';
comment on column _polars_ml.kmeans_steps.iteration is
    'The iteration of the winning run. 0 is its start.';
comment on column _polars_ml.kmeans_steps.cluster is 'The cluster, numbered from 0.';
comment on column _polars_ml.kmeans_steps.feature is
    'A column, or one element of an Array column, as in embedding[3].';
comment on column _polars_ml.kmeans_steps.value is 'The centroid at that iteration.';
comment on column _polars_ml.kmeans_steps.inertia is 'The total inertia at that iteration.';

create table _polars_ml.k_selection (
    run_id bigint, step integer, row_index bigint,
    k integer,
    inertia double,
    silhouette double,
    is_elbow boolean,
    is_best_silhouette boolean,
    silhouette_rows bigint,
    is_sampled boolean
);
comment on table _polars_ml.k_selection is 'One row per number of clusters that was tried.';
comment on column _polars_ml.k_selection.k is 'The number of clusters.';
comment on column _polars_ml.k_selection.inertia is
    'The sum of squared distances to the nearest centroid.';
comment on column _polars_ml.k_selection.silhouette is 'The mean silhouette. NULL for one cluster.';
comment on column _polars_ml.k_selection.is_elbow is
    'Whether this k is the elbow of the inertia curve.';
comment on column _polars_ml.k_selection.is_best_silhouette is
    'Whether this k has the highest silhouette.';
comment on column _polars_ml.k_selection.silhouette_rows is
    'The rows on which the silhouette was measured.';
comment on column _polars_ml.k_selection.is_sampled is
    'Whether the silhouette is estimated from a sample.';
