-- The tables of KeyDrivers.

create table _polars_ml.driver_rankings (
    run_id bigint, step integer, row_index bigint,
    segment varchar,
    rank integer,
    driver varchar,
    share double,
    direction integer,
    pearson double,
    std_coef double,
    usefulness double,
    lmg double,
    johnson double,
    rf_gini double,
    permutation double,
    xgboost double,
    nn_permutation double,
    beta_squared double,
    lmg_error double,
    share_low double,
    share_high double,
    rank_low integer,
    rank_high integer,
    first_share double,
    mean double,
    r2 double,
    n_rows bigint
);
comment on table _polars_ml.driver_rankings is
    'One row per segment and driver. A method that was not run is NULL.';
comment on column _polars_ml.driver_rankings.segment is
    'The value of the `by` column, as text. NULL without `by`.';
comment on column _polars_ml.driver_rankings.rank is 'The place by share, from 1.';
comment on column _polars_ml.driver_rankings.driver is
    'A column, or the name of a group of columns.';
comment on column _polars_ml.driver_rankings.share is
    'Its fraction of the importance by lmg, or else by the first method.';
comment on column _polars_ml.driver_rankings.direction is
    'The sign of its coefficient, 1 or -1. NULL for a group or a category.';
comment on column _polars_ml.driver_rankings.pearson is 'The correlation with the target.';
comment on column _polars_ml.driver_rankings.std_coef is
    'The coefficient with driver and target both standardized.';
comment on column _polars_ml.driver_rankings.usefulness is
    'The R² lost when the driver is left out.';
comment on column _polars_ml.driver_rankings.lmg is 'Its Shapley share of R². These sum to r2.';
comment on column _polars_ml.driver_rankings.johnson is
    'Its relative weight by Johnson (2000). These sum to r2.';
comment on column _polars_ml.driver_rankings.rf_gini is
    'Random forest: its share of the decrease in impurity.';
comment on column _polars_ml.driver_rankings.permutation is
    'Random forest: the R² lost when the driver is shuffled.';
comment on column _polars_ml.driver_rankings.xgboost is
    'Boosted trees: its share of the total gain.';
comment on column _polars_ml.driver_rankings.nn_permutation is
    'Neural network: the R² lost when the driver is shuffled.';
comment on column _polars_ml.driver_rankings.beta_squared is 'The square of std_coef, as a share.';
comment on column _polars_ml.driver_rankings.lmg_error is
    'The sampling error of lmg, where it is not exact.';
comment on column _polars_ml.driver_rankings.share_low is
    'The lower end of the 95% bootstrap interval of share.';
comment on column _polars_ml.driver_rankings.share_high is
    'The upper end of the 95% bootstrap interval of share.';
comment on column _polars_ml.driver_rankings.rank_low is
    'The better end of the 95% bootstrap interval of rank.';
comment on column _polars_ml.driver_rankings.rank_high is
    'The worse end of the 95% bootstrap interval of rank.';
comment on column _polars_ml.driver_rankings.first_share is
    'The fraction of bootstrap resamples in which the driver ranks first.';
comment on column _polars_ml.driver_rankings.mean is
    'The mean of the driver. NULL for a group or a category.';
comment on column _polars_ml.driver_rankings.r2 is 'The R² of the regression on all drivers.';
comment on column _polars_ml.driver_rankings.n_rows is 'The rows used in the segment, unweighted.';

create table _polars_ml.driver_importance (
    run_id bigint, step integer, row_index bigint,
    segment varchar,
    driver varchar,
    method varchar,
    value double,
    share double,
    rank integer,
    low double,
    high double,
    share_low double,
    share_high double,
    rank_low integer,
    rank_high integer,
    first_share double
);
comment on table _polars_ml.driver_importance is 'One row per segment, driver and method.';
comment on column _polars_ml.driver_importance.segment is
    'The value of the `by` column, as text. NULL without `by`.';
comment on column _polars_ml.driver_importance.driver is
    'A column, or the name of a group of columns.';
comment on column _polars_ml.driver_importance.method is
    'The method, named as its column in driver_rankings.';
comment on column _polars_ml.driver_importance.value is
    'The importance, in the units of the method.';
comment on column _polars_ml.driver_importance.share is
    'Its fraction of the importance by this method.';
comment on column _polars_ml.driver_importance.rank is 'The place by this method, from 1.';
comment on column _polars_ml.driver_importance.low is
    'The lower end of the 95% bootstrap interval of value.';
comment on column _polars_ml.driver_importance.high is
    'The upper end of the 95% bootstrap interval of value.';
comment on column _polars_ml.driver_importance.share_low is
    'The lower end of the 95% bootstrap interval of share.';
comment on column _polars_ml.driver_importance.share_high is
    'The upper end of the 95% bootstrap interval of share.';
comment on column _polars_ml.driver_importance.rank_low is
    'The better end of the 95% bootstrap interval of rank.';
comment on column _polars_ml.driver_importance.rank_high is
    'The worse end of the 95% bootstrap interval of rank.';
comment on column _polars_ml.driver_importance.first_share is
    'The fraction of bootstrap resamples in which the driver ranks first.';

create table _polars_ml.driver_coefficients (
    run_id bigint, step integer, row_index bigint,
    segment varchar,
    term varchar,
    driver varchar,
    coef double,
    per_sd double,
    se double,
    p_value double,
    vif double
);
comment on table _polars_ml.driver_coefficients is
    'One row per segment and term of the regression on all drivers.';
comment on column _polars_ml.driver_coefficients.segment is
    'The value of the `by` column, as text. NULL without `by`.';
comment on column _polars_ml.driver_coefficients.term is
    'The intercept, a column, or one level of a categorical column.';
comment on column _polars_ml.driver_coefficients.driver is
    'The driver that the term belongs to. NULL for the intercept.';
comment on column _polars_ml.driver_coefficients.coef is 'The coefficient.';
comment on column _polars_ml.driver_coefficients.per_sd is
    'The coefficient times the standard deviation of the term.';
comment on column _polars_ml.driver_coefficients.se is 'The standard error of coef.';
comment on column _polars_ml.driver_coefficients.p_value is
    'The two-sided p-value for a coefficient of 0.';
comment on column _polars_ml.driver_coefficients.vif is 'The variance inflation factor.';
