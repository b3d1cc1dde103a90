create or replace view $view as
select
    runs.model,
    run_id,
    recency = 1 as is_latest,
    saved_at,
    as_of,
    steps,
    options,
    version,
    key_columns,
    n_keys
from _polars_ml.runs
join _polars_ml.ranked_runs using (run_id)
order by run_id;

comment on view $view is 'One row per saved run of any model. $mark';
comment on column $view.model is 'The name under which the model was saved.';
comment on column $view.run_id is 'The run. Ids rise with each save, and are never reused.';
comment on column $view.is_latest is 'Whether this is the run that the other views show.';
comment on column $view.saved_at is 'When the run was saved, in UTC.';
comment on column $view.as_of is 'The date or time that the run stands for, if one was given.';
comment on column $view.steps is 'The kinds of step, in order.';
comment on column $view.options is 'The options of each step, as a JSON array.';
comment on column $view.version is 'The version of polars_ml that saved the run.';
comment on column $view.key_columns is 'The columns that identify a saved row.';
comment on column $view.n_keys is 'How many rows are saved or scored in the run.';
