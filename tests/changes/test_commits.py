"""Finding a commit in real repositories. A commit is judged here by reading its files."""

import subprocess

import pytest

from orchestrator.changes.commits import Commits, ReleaseFiles
from orchestrator.changes.history import find_boundary, find_commit
from orchestrator.changes.layout import find_layout
from orchestrator.changes.repository import Repository, url_among
from orchestrator.errors import InputError
from tests.changes import histories


def encoded(files):
    return {path: text.encode() for path, text in files.items()}


def commits_of(history, place):
    old, new = (encoded(history.states[n].package()) for n in (0, -1))
    return Commits(
        Repository.at(str(place)), "lib", ReleaseFiles("1.0", old), ReleaseFiles("2.0", new)
    )


def search(commits):
    def is_slow(commit):
        text = b"".join(next(commits.versions_of(commit)).values())
        return None if b"half done" in text else b"range(40)" in text

    return find_commit(commits, commits.old, commits.new, is_slow)


@pytest.mark.parametrize("seed", range(16))
def test_the_planted_commit_is_found_among_merges_moves_and_broken_commits(tmp_path, seed):
    history = histories.generate(seed)
    found = search(commits_of(history, histories.write(history, tmp_path)))
    planted, last = history.ids[history.planted], found[-1]
    if last.between:
        assert all(history.states[history.ids.index(each)].is_broken for each in last.between)
        holder = history.ids.index(last.after)
        assert last.after == planted or len(history.parents[holder]) == 2
    else:
        assert last.after == planted


def test_the_histories_have_what_the_search_must_survive():
    every = [histories.generate(seed) for seed in range(16)]

    def is_on_a_branch(history):
        commit = len(history.states) - 1
        while commit > history.planted:
            commit = history.parents[commit][0]
        return commit != history.planted

    assert 3 <= sum(map(is_on_a_branch, every)) <= 13
    assert all(any(state.is_broken for state in each.states) for each in every)


def test_a_release_without_a_tag_is_found_by_its_files(tmp_path):
    history = histories.generate(1)
    commits = commits_of(history, histories.write(history, tmp_path, tags=()))
    assert commits.old == history.ids[0]
    assert next(commits.versions_of(commits.new)) == encoded(history.states[-1].package())


@pytest.mark.parametrize(
    "tags", [("rel_1_0_0", "rel_2_0_0"), ("lib-1.0", "lib-2.0"), ("1.0", "2.0")]
)
def test_tags_are_read_in_their_usual_spellings(tmp_path, tags):
    history = histories.generate(2, commits=10)
    repository = Repository.at(str(histories.write(history, tmp_path, tags)))
    assert repository.release("2.0", {}) == history.ids[-1]
    assert repository.release("3.0", {}) is None


def test_a_blobless_clone_fetches_what_it_needs(tmp_path):
    history = histories.generate(3, commits=20)
    histories.write(history, tmp_path)
    for setting in ("uploadpack.allowFilter", "uploadpack.allowAnySHA1InWant"):
        subprocess.run(["git", "config", setting, "true"], cwd=tmp_path, check=True)
    commits = commits_of(history, tmp_path.as_uri())
    files = next(commits.versions_of(history.ids[history.planted]))
    assert files == encoded(history.states[history.planted].package())
    assert commits.repository.describe(history.ids[4]).pull_request == 104


def test_another_projects_repository_is_refused(tmp_path):
    repository = Repository.at(str(histories.write(histories.generate(4, commits=5), tmp_path)))
    old, new = (ReleaseFiles(version, {"other/x.py": b""}) for version in ("1.0", "2.0"))
    with pytest.raises(InputError, match=r"no tag for other 1\.0"):
        Commits(repository, "other", old, new)


def test_a_clone_that_fails_shows_no_password():
    with pytest.raises(InputError, match="cannot be cloned") as refused:
        Repository.at("ext://someone:hunter2secret@example.invalid/lib.git")
    assert "hunter2secret" not in str(refused.value)


def test_only_a_public_forge_is_taken_from_metadata():
    links = ["https://github.com/sponsors/a", "https://git.example.com/a/lib", "ext::sh -c id"]
    assert url_among(links) == ""
    links += ["https://github.com/a/lib/issues", "http://github.com/a/lib.git"]
    assert url_among(["https://github.com/a/docs", *links]) == "https://github.com/a/lib"


def test_a_build_that_moves_the_package_down_has_its_imports_rewritten():
    layout = find_layout(["lib/ops/nn.py", "lib/base.py"], ["lib/src/ops/nn.py", "lib/src/base.py"])
    assert layout.installed_path("lib/base.py") == "lib/src/base.py"
    text = layout.as_installed("a.py", b"from lib.ops import nn\nfrom library import x\n")
    assert text == b"from lib.src.ops import nn\nfrom library import x\n"


def test_a_range_in_which_nothing_runs_is_given_up():
    tried = []
    found = find_boundary(range(500), tried.append)
    assert (found.before, found.after, len(tried)) == (0, 499, 10)


def test_native_code_gets_the_commits_that_change_its_files(tmp_path):
    def commit(tag, **files):
        for name, text in files.items():
            (tmp_path / "lib" / name.replace("_", ".")).write_text(text)
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
        for words in (["add", "."], ["commit", "-qm", tag], ["tag", tag]):
            subprocess.run([*git, *words], cwd=tmp_path, check=True)

    (tmp_path / "lib").mkdir()
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    commit("v1.0", api_py="x = 1\n", sum_cc="SumOp 1", sort_cc="SortOp 1")
    commit("guilty", sum_cc="SumOp 2")
    commit("v2.0", sort_cc="SortOp 2")
    old, new = (ReleaseFiles(version, {"lib/api.py": b"x = 1\n"}) for version in ("1.0", "2.0"))
    commits = Commits(Repository.at(str(tmp_path / "lib")), "lib", old, new)
    (found,) = commits.shortlist(["Absent", "SumOp", "SortOp"])
    assert commits.repository.describe(found).subject == "guilty"
