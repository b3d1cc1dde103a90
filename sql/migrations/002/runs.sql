-- From this format on, the tables of steps follow from their declarations, and need no migration.

alter table _polars_ml.runs add column probability_column varchar;

-- The name of each cluster of the membership, by its number. NULL if none has a name.
alter table _polars_ml.runs add column cluster_names varchar[];

-- The scored_at of the rows that came with the save. Any other row was scored into the run.
alter table _polars_ml.runs add column rows_saved_at timestamp;

-- In format 1, a clustering without distances is a latent-class model.
update _polars_ml.runs
set probability_column = cluster_column || '_probability'
where distance_column is null;
