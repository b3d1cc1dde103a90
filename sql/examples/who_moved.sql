-- Who changed cluster between the last two runs. Fit with `match=` to keep numbers comparable.
with runs as (
    select run_id, row_number() over (order by coalesce(as_of, saved_at) desc, run_id desc) as recency
    from model_runs
    where model = 'segments'
),

members as (
    select recency, key, cluster
    from cluster_membership_history
    join runs using (run_id)
    where model = 'segments' and recency <= 2
)

select key, earlier.cluster as from_cluster, later.cluster as to_cluster
from members as earlier
join members as later using (key)
where earlier.recency = 2 and later.recency = 1 and earlier.cluster != later.cluster
order by from_cluster, to_cluster, key;
