-- Made twice: over the latest runs, and over all runs as cluster_membership_history. Each run's
-- rows are in a table of their own, so the union of those is written anew when runs come and go.
create or replace view $view as
select model, run_id, key, cluster, cluster_distance, scored_at, cluster_probability, cluster_name
from (
    select
        null::varchar as model,
        null::bigint as run_id,
        null::varchar as key,
        null::integer as cluster,
        null::double as cluster_distance,
        null::timestamp as scored_at,
        null::double as cluster_probability,
        null::varchar as cluster_name
    where false
    $members
);

comment on view $view is 'One row per key saved or scored with a clustering. $scope $mark';
comment on column $view.model is 'The name under which the model was saved.';
comment on column $view.run_id is 'The run, as listed in model_runs.';
comment on column $view.key is 'The key as text. Several key columns give a list, as in [7, north].';
comment on column $view.cluster is 'The cluster, from 0. NULL if the row misses a feature.';
comment on column $view.cluster_distance is 'The distance to its centroid. NULL if the model has none.';
comment on column $view.scored_at is 'When the row was saved or last scored, in UTC.';
comment on column $view.cluster_probability is 'The probability of that cluster, if the model gives one.';
comment on column $view.cluster_name is 'The name of the cluster. NULL if it has none.';
