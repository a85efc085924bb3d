-- Each study's ten best trials, by their validation score in its metric.
SELECT study, trial_rank, number, score, screened, accuracy, seconds, params
FROM (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY study ORDER BY score DESC, number) AS trial_rank
    FROM sweep_trials
    WHERE state = 'COMPLETE'
) AS ranked
WHERE trial_rank <= 10
ORDER BY study, trial_rank;
