-- Mean score and cost for each graph method and encoder. In SQLite, ->> needs version 3.38.
SELECT study, params ->> 'graph' AS graph, params ->> 'encoder' AS encoder, screened,
       COUNT(*) AS trials, AVG(score) AS mean_score, AVG(seconds) AS mean_seconds
FROM sweep_trials
WHERE state = 'COMPLETE'
GROUP BY 1, 2, 3, 4
ORDER BY study, mean_score DESC;
