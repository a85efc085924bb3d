-- Trials by state, and failed ones by reason.
SELECT study, state, failure, COUNT(*) AS trials
FROM sweep_trials
GROUP BY study, state, failure
ORDER BY study, state;
