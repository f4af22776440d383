import os

import pytest
from distributed import Client, LocalCluster

import opdock_io as io
from opdock import errors


def ids(bag):
    return [int(row["id"]) for row in bag.compute(scheduler="synchronous")]


@pytest.mark.parametrize("counts", [(61,), (20, 20, 21), (58, 0, 1, 2), (1,) * 61])
@pytest.mark.parametrize("shards", [None, 5])
def test_every_record_comes_once(make_dataset, counts, shards):
    bag = make_dataset(counts).to_dask(shards)
    assert sorted(ids(bag)) == list(range(61))
    assert shards in (None, bag.npartitions)


def test_it_divides_the_datasets_own_shard(make_dataset):
    dataset = make_dataset(shard=(1, 2))
    assert sorted(ids(dataset.to_dask(3))) == [row["id"] for row in dataset]


@pytest.mark.parametrize("uneven", ["pad", "drop"])
def test_partitions_are_not_levelled(make_dataset, uneven):
    bag = make_dataset(shuffle="global", shard=(0, 1), uneven=uneven).to_dask(2)
    assert sorted(row["id"] for row in bag.compute(scheduler="sync")) == list(range(61))


def test_each_bag_is_one_pass(make_dataset):
    dataset = make_dataset(shuffle=True)
    first, second = dataset.to_dask(), dataset.to_dask()
    assert ids(first) == ids(first) != ids(second)
    dataset.set_epoch(1)
    assert ids(dataset.to_dask()) == ids(second)


def test_an_endless_dataset_is_refused(make_dataset):
    with pytest.raises(errors.InvalidArgumentError, match="epochs"):
        make_dataset(epochs=None).to_dask()


def test_a_cluster_of_two_processes(make_dataset):
    dataset = make_dataset((10,) * 8, batch_size=4)
    bag = dataset.map(lambda batch: (os.getpid(), batch["id"].tolist())).to_dask()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster):
        processes, batches = zip(*bag.compute(), strict=True)
        assert len(set(processes) - {os.getpid()}) == 2
        assert [i for batch in batches for i in batch] == list(range(80))
        io.write_file(dataset.files[1], io.read_file(dataset.files[1])[:-1])
        with pytest.raises(errors.DataLossError, match="cut short"):
            dataset.to_dask().compute()
