-- The members of one cluster, the most typical first.
select key, cluster_distance
from cluster_membership
where model = 'segments' and cluster = 0
order by cluster_distance, key;
