-- What drifted in the batches scored since the last refit, the most persistent first.
with figures as (
    select batch, metric, feature, level, cluster, cluster_name, training, current, drifted
    from model_drift
    where model = 'segments'
)

select
    metric,
    feature,
    level,
    cluster,
    cluster_name,
    count(*) filter (drifted) as drifted_batches,
    count(*) as batches,
    avg(training) filter (drifted) as training,
    avg(current) filter (drifted) as current
from figures
group by metric, feature, level, cluster, cluster_name
having drifted_batches > 0
order by drifted_batches desc, feature nulls last, metric, level, cluster;
