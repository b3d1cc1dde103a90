-- The drivers on whose rank the methods disagree, the widest gap first.
select
    segment,
    driver,
    min(rank) as best_rank,
    first(method order by rank, method) as best_by,
    max(rank) as worst_rank,
    first(method order by rank desc, method) as worst_by
from driver_importance
where model = 'csat' and rank is not null
group by segment, driver
having max(rank) > min(rank)
order by worst_rank - best_rank desc, segment, driver;
