-- The twenty rows farthest from their centroid.
select key, cluster, cluster_distance, scored_at
from cluster_membership
where model = 'segments' and cluster is not null
order by cluster_distance desc, key
limit 20;
