-- Made twice for each table of a step: over the latest runs under the table's name, and over all
-- runs as <name>_history. The table's own columns take their comments from the table.
create or replace view $view as
select model, run_id, step, $columns
from _polars_ml.$table
join _polars_ml.$runs using (run_id)
order by run_id, step, row_index;

comment on view $view is '$grain $scope $mark';
comment on column $view.model is 'The name under which the model was saved.';
comment on column $view.run_id is 'The run, as listed in model_runs.';
comment on column $view.step is 'The place of the step in the model, from 0.';
