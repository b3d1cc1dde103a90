-- Made under the name of each model whose latest run has rows.
create or replace view $view as
select $columns
from _polars_ml.$table;

comment on view $view is 'One row per key, with the outputs of the latest run of this model. $mark';
comment on column $view.scored_at is 'When the row was saved or last scored, in UTC.';
