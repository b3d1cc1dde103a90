-- The tables of LatentClass.

create table _polars_ml.class_coefficients (
    run_id bigint, step integer, row_index bigint,
    cluster integer,
    feature varchar,
    coef double,
    se double,
    p_value double
);
comment on table _polars_ml.class_coefficients is 'One row per latent class and feature.';
comment on column _polars_ml.class_coefficients.cluster is 'The cluster, numbered from 0.';
comment on column _polars_ml.class_coefficients.feature is
    'A column, or one element of an Array column, as in embedding[3].';
comment on column _polars_ml.class_coefficients.coef is
    'The utility of one more unit of the feature.';
comment on column _polars_ml.class_coefficients.se is
    'The standard error of coef, from the full likelihood.';
comment on column _polars_ml.class_coefficients.p_value is
    'The two-sided p-value for a coefficient of 0.';

create table _polars_ml.class_shares (
    run_id bigint, step integer, row_index bigint,
    cluster integer,
    share double,
    se double,
    logit double,
    logit_se double
);
comment on table _polars_ml.class_shares is 'One row per latent class.';
comment on column _polars_ml.class_shares.cluster is 'The cluster, numbered from 0.';
comment on column _polars_ml.class_shares.share is 'Its estimated fraction of the population.';
comment on column _polars_ml.class_shares.se is 'The standard error of share.';
comment on column _polars_ml.class_shares.logit is
    'The log of its share over that of the reference class.';
comment on column _polars_ml.class_shares.logit_se is 'The standard error of logit.';

create table _polars_ml.class_selection (
    run_id bigint, step integer, row_index bigint,
    n_classes integer,
    loglik double,
    aic double,
    bic double,
    n_params integer,
    converged boolean,
    is_best boolean
);
comment on table _polars_ml.class_selection is
    'One row per number of latent classes that was tried.';
comment on column _polars_ml.class_selection.n_classes is 'The number of classes.';
comment on column _polars_ml.class_selection.loglik is 'The best log-likelihood found.';
comment on column _polars_ml.class_selection.aic is 'The Akaike information criterion.';
comment on column _polars_ml.class_selection.bic is
    'The Bayesian information criterion, counted by persons.';
comment on column _polars_ml.class_selection.n_params is 'The number of free parameters.';
comment on column _polars_ml.class_selection.converged is 'Whether the fit converged.';
comment on column _polars_ml.class_selection.is_best is
    'Whether the model keeps this number of classes.';
