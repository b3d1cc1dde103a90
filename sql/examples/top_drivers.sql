-- The three strongest drivers, in each segment if there are any.
select segment, rank, driver, share, direction
from driver_rankings
where model = 'csat' and rank <= 3
order by segment, rank, driver;
