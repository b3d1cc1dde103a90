-- Made twice for each table of a step: over the latest runs under the table's name, and over all
-- runs as <name>_history. Its own columns have the comments of their declaration, and a table with
-- a cluster column is joined to the clusters' names.
create or replace view $view as
select runs.model, results.run_id, results.step, $columns
from _polars_ml.$table as results
join _polars_ml.$runs as runs using (run_id)
$names
order by results.run_id, results.step, results.row_index;

comment on view $view is '$grain $scope $mark';
comment on column $view.model is 'The name under which the model was saved.';
comment on column $view.run_id is 'The run, as listed in model_runs.';
comment on column $view.step is 'The place of the step in the model, from 0.';
