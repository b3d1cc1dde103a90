-- Why is this customer at risk? What each driver adds to the baseline, in log-odds if logistic.
with customer as (
    select prediction, baseline, contributions
    from churn
    where customer_id = 7
),

drivers as (
    unpivot (select unnest(contributions) from customer)
    on columns(*)
    into name driver value contribution
)

select driver, contribution, baseline, prediction
from drivers
cross join customer
order by contribution desc, driver;
