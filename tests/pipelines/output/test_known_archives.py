import tarfile

from spantag_pipelines.reading import files


def test_an_unchanged_tar_is_listed_once(run_inline, write_input, read_column, tmp_path, monkeypatch):
    def pack(*names):
        texts = [text for name in names for text in write_input(name)]
        with tarfile.open(tmp_path / "in/all.tar.gz", "w:gz") as archive:
            for name in names:
                archive.add(tmp_path / "in" / name, name)
                (tmp_path / "in" / name).unlink()
        return texts

    listed, list_members = [], files.list_members
    monkeypatch.setattr(files, "list_members", lambda file: listed.append(file) or list_members(file))
    texts = pack("b.txt", "a.txt")
    run_inline()
    assert run_inline().tagged.documents == 0
    next((tmp_path / "out").glob("*.parquet")).unlink()
    run_inline()  # which reads the members where the manifest says that they are
    assert (len(listed), read_column()) == (1, texts)

    texts = pack("c.txt", "a.txt")
    assert run_inline().tagged.documents == 3
    assert len(run_inline().changes.missing) == 1
    assert len(listed) == 2
    run_inline(prune=True)
    assert read_column() == texts
