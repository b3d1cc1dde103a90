-- What sets each cluster apart: its features in original units, the most unusual first.
select cluster, n_rows, share, feature, mean, overall_mean, z
from cluster_profiles
join cluster_summary using (model, run_id, step, cluster)
where model = 'segments'
order by cluster, abs(z) desc, feature;
