"""The mirror and the claims, on SeaweedFS and an emulator of GCS. test_buckets.py runs this."""

import multiprocessing
import shutil
import time

import pytest

import densecue
from densecue import InputError, storage
from densecue.errors import HaltError
from densecue.files import fingerprint_path
from densecue.storage import bucket, remote_of
from densecue.training.examples import Examples
from tests.end_to_end.commands import ROOT
from tests.hosts import private_network
from tests.local import SMALL_DEMO, make_job
from tests.servers import BUCKET, start_gcs, start_s3


@pytest.fixture(scope="module")
def stores():
    with private_network() as network, pytest.MonkeyPatch.context() as patch:
        for name, value in (start_s3(network) | start_gcs(network)).items():
            patch.setenv(name, value)
        yield


only_s3 = pytest.mark.parametrize("nodes", ["s3"], indirect=True)


@pytest.fixture(params=["s3", "gs"])
def nodes(request, stores, tmp_path, monkeypatch):
    """One place in the store, as the mirrors of two nodes have it."""
    paths = []
    for node in "ab":
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / node))
        paths.append(storage.local_path(f"{request.param}://{BUCKET}/{tmp_path.name}/my runs"))
    return paths


def test_a_node_sees_each_new_version_and_no_removed_one(nodes):
    ours, theirs = (node / "state" for node in nodes)
    assert not storage.fetch(theirs)
    for content in ("first", "second"):
        storage.write(ours, content)
        assert storage.require(theirs).read_text() == content
    assert storage.names(nodes[1]) == {"state"}
    storage.remove(ours)
    assert not storage.fetch(theirs)


def test_a_folder_is_built_once_and_never_seen_in_part(nodes):
    built = []

    def build(folder):
        built.append(folder)
        (folder / "inner").mkdir()
        (folder / "inner/file").write_text("whole")

    storage.write(nodes[0] / "cache/key/inner/file", "of a writer that was killed")
    shutil.rmtree(nodes[0])
    assert not storage.fetch(nodes[1] / "cache/key")
    folders = [storage.cached(node / "cache/key", build) for node in nodes]
    assert [(folder / "inner/file").read_text() for folder in folders] == ["whole"] * 2
    assert len(built) == 1


@pytest.mark.parametrize("damage", ["changed", "missing", "listing"])
def test_a_cache_that_is_damaged_in_the_store_is_built_again(nodes, damage):
    def build(folder):
        (folder / "file").write_text("whole")

    stored = remote_of(storage.cached(nodes[0] / "key", build))
    if damage == "missing":
        (stored / "file").delete()
    else:
        (stored / ("file" if damage == "changed" else ".whole")).write(b"who")
    assert (storage.cached(nodes[1] / "key", build) / "file").read_text() == "whole"
    assert (stored / "file").read()[0] == b"whole"


def test_examples_reach_another_node_and_damage_there_has_them_rebuilt(nodes):
    ours = Examples(make_job("mccl-demo", nodes[0], SMALL_DEMO).examples)
    theirs = Examples(nodes[1] / ours.folder.relative_to(nodes[0]))
    assert theirs.is_prepared
    (theirs.assets / "words.json").write_text("{")
    with pytest.raises(HaltError, match=r"assets/\w+ is damaged \(words\.json has changed"):
        theirs.require_undamaged()
    assert not ours.is_prepared
    make_job("mccl-demo", nodes[0], SMALL_DEMO)
    assert theirs.is_prepared


def test_a_model_is_loaded_from_the_bucket(nodes):
    bundle = next((ROOT / "tests/stored").rglob("bundle.json")).parent
    storage.publish(shutil.copytree(bundle, nodes[0] / "model"))
    assert densecue.load(storage.address(nodes[1] / "model"))
    assert fingerprint_path(nodes[1] / "model") == fingerprint_path(bundle)


def hold(folder, held):
    with storage.claim(folder):
        held.set()
        time.sleep(60)


@only_s3
def test_a_claim_excludes_other_machines_until_its_holder_dies(nodes, monkeypatch):
    monkeypatch.setattr(bucket, "_RENEWAL_SECONDS", 0.2)
    monkeypatch.setattr(bucket, "_EXPIRY_SECONDS", 4)
    context = multiprocessing.get_context("fork")
    held = context.Event()
    holder = context.Process(target=hold, args=(nodes[0] / "search", held))
    holder.start()
    try:
        assert held.wait(30)
        busy = pytest.raises(InputError, match="another process is writing to s3://")
        with busy, storage.claim(nodes[1] / "search"):
            pass
    finally:
        holder.kill()
        holder.join()
    with storage.claim(nodes[1] / "search") as check:
        check()
        storage.write(nodes[0] / ".search.claim", "a later driver's")
        with pytest.raises(HaltError, match="taken over"):
            check()


@only_s3
def test_a_lease_outlasts_the_lost_replies_to_its_writes(nodes):
    place, statuses = remote_of(nodes[0] / ".search.claim"), []

    def send_twice(attempts, response, **_):
        """As boto3 does when the store has taken a write, and its reply does not arrive."""
        statuses.append(response[0].status_code)
        return 0 if attempts == 1 else None

    ours = bucket.Lease(place)
    ours._client.meta.events.register_first("needs-retry.s3.PutObject", send_twice)
    assert ours.take()
    ours.check()
    ours.release()
    assert statuses[:4] == [200, 412] * 2
    assert place.read() is None


@only_s3
def test_wrong_keys_get_a_remedy_and_are_not_shown(nodes, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-secret")
    bucket._file_system.cache_clear()
    with pytest.raises(HaltError, match="every node has AWS_ACCESS_KEY_ID") as error:
        storage.write(nodes[0] / "file", "text")
    bucket._file_system.cache_clear()
    assert "not-the-right-secret" not in str(error.value)
