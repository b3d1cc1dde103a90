-- The store's own records.

-- One row per migration that was applied. The greatest is the format version.
create table _polars_ml.migrations (
    format_version integer not null,
    applied_at timestamp not null,
    version varchar not null
);

-- The greatest id given out, so that a deleted run's is never used again.
create table _polars_ml.last_run (run_id bigint not null);
insert into _polars_ml.last_run values (0);

-- One row per run. Its rows, if any, are in a table of their own, which is dropped with it.
create table _polars_ml.runs (
    run_id bigint not null,
    model varchar not null,
    saved_at timestamp not null,
    as_of timestamp,
    steps varchar[] not null,
    options varchar not null,
    version varchar not null,
    key_columns varchar[] not null,
    n_keys bigint not null,
    rows_table varchar,
    cluster_column varchar,
    distance_column varchar
);

-- The runs of each model, numbered from the latest back.
create view _polars_ml.ranked_runs as
select
    run_id,
    model,
    row_number() over (
        partition by model order by coalesce(as_of, saved_at) desc, run_id desc
    ) as recency
from _polars_ml.runs;

create view _polars_ml.latest_runs as
select run_id, model
from _polars_ml.ranked_runs
where recency = 1;
