"""Operations on a study through Optuna's API, which bypass StudyStore."""

import optuna

from stance_sweep.storage.database import Database
from stance_sweep.storage.optuna_tables import open_storage


def copy_study(workspace, old_name, new_name):
    with open_storage(Database(workspace)) as storage:
        optuna.copy_study(
            from_study_name=old_name,
            to_study_name=new_name,
            from_storage=storage,
            to_storage=storage,
        )


def delete_study(workspace, name):
    with open_storage(Database(workspace)) as storage:
        optuna.delete_study(study_name=name, storage=storage)


def rename_study(workspace, old_name, new_name):
    copy_study(workspace, old_name, new_name)
    delete_study(workspace, old_name)


def get_trial_values(workspace, name):
    with open_storage(Database(workspace)) as storage:
        return [trial.value for trial in optuna.load_study(study_name=name, storage=storage).trials]
