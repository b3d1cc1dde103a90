-- Each driver's rank in every run, and the places that it gained since the run before.
with ranks as (
    select run_id, coalesce(as_of, saved_at) as as_of, segment, driver, rank, share
    from driver_rankings_history
    join model_runs using (model, run_id)
    where model = 'csat'
)

select
    as_of,
    segment,
    driver,
    rank,
    share,
    lag(rank) over (partition by segment, driver order by as_of, run_id) - rank as places_gained
from ranks
order by as_of, run_id, segment, rank, driver;
