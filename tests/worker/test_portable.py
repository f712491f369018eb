"""TensorFlow's index of saves still works after its checkpoint has moved."""

from steadytune.storage.manifest import survey
from steadytune.worker.portable import make_portable


def index_after_rewriting(folder, text):
    (folder / "checkpoint").write_text(text)
    manifest = make_portable(folder, folder, survey(folder))
    assert manifest == survey(folder)
    return (folder / "checkpoint").read_text()


def test_saves_inside_the_checkpoint_become_relative_and_others_are_dropped(tmp_path):
    index = (
        f'model_checkpoint_path: "{tmp_path}/caf\\303\\251-2"\n'
        'all_model_checkpoint_paths: "/elsewhere/save-1"\n'
        "all_model_checkpoint_timestamps: 1.0\n"
        "last_preserved_timestamp: 0.5\n"
    )
    assert index_after_rewriting(tmp_path, index) == (
        'model_checkpoint_path: "caf\\303\\251-2"\nlast_preserved_timestamp: 0.5\n'
    )


def test_an_index_whose_latest_save_is_elsewhere_is_left_alone(tmp_path):
    index = 'model_checkpoint_path: "/elsewhere/save-1"\n'
    assert index_after_rewriting(tmp_path, index) == index
