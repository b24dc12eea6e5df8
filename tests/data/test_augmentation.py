import numpy as np
import pytest
from PIL import Image

from netconf.config.errors import InputError
from netconf.data.draws import uniform
from netconf.data.images.framing import Framing
from tests.jobs import CLASSIFIER, SETTINGS, bits, empty_working_folder, open_net, open_trainer, write_net  # noqa: F401
from tests.support.image_files import data_layer, loaded, noise, write_classes
from tests.support.input_cases import nearest_crops
from tests.support.jobs import layer

IMAGES = noise(5, 3, 6, 6) | 1
ALL = "pad: 1 flip: true cutout: 2 random_resized_crop: true"


@pytest.fixture(autouse=True)
def _little_read_ahead(monkeypatch):
    monkeypatch.setattr("netconf.data.batches._MAX_HANDOVER_BATCHES", 2)  # or most of the work would be thrown away


@pytest.fixture(autouse=True)
def _arrays(empty_working_folder):  # noqa: F811
    np.savez("set.npz", data=IMAGES, label=np.arange(5))


def output(fields, phase="train", batch=200):
    store = f'path: "set.npz" shuffle: false batchsize: {batch} {fields}'
    net = open_net(write_net(f'layer {{ name: "data" type: kRecordInput store_conf {{ {store} }} }}'), phase=phase)
    return net.forward()["data"]


def test_draws_are_even_and_independent():
    draws = uniform(0, "a", 0, 20_000, 3)
    assert np.abs(np.histogram(draws, 10, (0, 1))[0] / 6000 - 1).max() < 0.05
    others = [draws[:, 1], np.roll(draws[:, 1], 1), uniform(1, "a", 0, 20_000)[:, 0], uniform(0, "b", 0, 20_000)[:, 0]]
    assert np.abs(np.corrcoef([draws[:, 0], *others]) - np.eye(5)).max() < 0.03


@pytest.mark.parametrize(("fields", "variety"), [("pad: 1", 9), ("pad: 1 flip: true", 18), ("pad: 1 crop_size: 5", 16)])
def test_padding_gives_every_crop_of_the_bordered_image(fields, variety):
    found = output(f"{fields} mean_value: 10", batch=600)[::5]
    bordered = np.pad(IMAGES[[0] * 120], [(0, 0), (0, 0), (1, 1), (1, 1)]) - 10.0
    np.testing.assert_array_equal(found, nearest_crops(bordered, "flip" in fields, found))
    assert len(np.unique(found, axis=0)) == variety


@pytest.mark.parametrize("mean", ["mean_value: [0.5, 300, 2]", "mean_value: 2", 'mean_file: "mean.npy"'])
def test_a_cutout_is_a_square_of_the_mean(mean):
    np.save("mean.npy", noise(3, 6, 6, seed=1) & 254)
    plain, cut = output(mean), output(f"{mean} cutout: 3")
    holes = cut != plain
    assert not cut[holes].any() and (holes == holes[:, :1]).all()
    assert set(holes[:, 0].sum((1, 2))) == {4, 6, 9}


def test_a_mean_image_is_subtracted_before_the_pixels_move():
    np.save("mean.npy", mean := noise(3, 6, 6, seed=1))
    found = output('mean_file: "mean.npy" std_value: 2 scale: 3 flip: true crop_size: 4', batch=20)
    np.testing.assert_array_equal(found, nearest_crops(np.tile(IMAGES * 1.5 - mean * 1.5, (4, 1, 1, 1)), True, found))


def test_testing_is_not_augmented():
    np.testing.assert_array_equal(output(ALL, "test", 5), IMAGES)


def test_random_parts_have_their_areas_and_aspects():
    framing = Framing(size=(8, 8), least_area=0.25, seed=0)
    left, top, right, bottom = np.transpose([framing.window(300, 320, each, "")[:4] for each in framing.draws(0, 500)])
    areas, aspects = (right - left) * (bottom - top) / (300 * 320), (right - left) / (bottom - top)
    assert 0.245 < areas.min() < 0.27 and 0.9 < areas.max() <= 1
    assert 0.74 < aspects.min() < 0.77 and 1.3 < aspects.max() < 1.35
    assert left.min() == top.min() == 0 and (right.max(), bottom.max()) == (320, 300)


@pytest.mark.parametrize("source", ['path: "set.npz"', 'path: "set" crop_size: 5'])
def test_draws_depend_only_on_the_seed_and_the_position(source):
    def stream(batch, start, count, seed=0):
        batches = data_layer(f"{source} {ALL}", batch=batch, settings=f"seed: {seed}").batches
        batches.position = start
        return np.concatenate([batches.next().data for _ in range(count)])

    write_classes("set", each=2)
    whole = stream(24, 0, 1)
    np.testing.assert_array_equal(stream(3, 9, 5), whole[9:])
    assert len(np.unique(whole, axis=0)) == 24 and (stream(24, 0, 1, seed=1) != whole).any()


def test_a_resumed_run_is_exact():
    write_classes("set")
    store = f'path: "set" shape: [3, 6, 6] batchsize: 4 std_value: 255 holdout: 0.2 {ALL}'
    write_net(f'layer {{ name: "data" type: kRecordInput store_conf {{ {store} }} }}{CLASSIFIER}', SETTINGS)
    whole = open_trainer().run()
    open_trainer("train_steps=3").run()
    assert bits(open_trainer("train_steps=6", resume=True).run()["checkpoint"]) == bits(whole["checkpoint"])


def test_arrays_are_resized_and_made_colour():
    np.savez("grey.npz", data=IMAGES[:, 0])
    data = loaded('path: "grey.npz" resize: [9, 12] channels: 3 interpolation: BICUBIC')[1]
    np.testing.assert_array_equal(
        data[2], [Image.fromarray(IMAGES[2, 0]).resize((12, 9), Image.Resampling.BICUBIC)] * 3
    )


def test_the_border_of_a_label_image_is_ignored_if_it_can_be():
    np.savez("set.npz", data=IMAGES, label=IMAGES[:, 0] % 3)
    loss = layer("loss", "kSoftmaxLoss", ["data", "data"], "softmaxloss_conf { axis: 1 ignore_label: 255 }")
    data, labels = data_layer('path: "set.npz" pad: 2', batch=10, above=loss).batches.next()
    np.testing.assert_array_equal(labels, np.where(data[:, 0] == 0, 255, data[:, 0] % 3))
    assert 255 in labels


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("shape: 108 flip: true", "flip: expected images"),
        ("resize_shorter: 4", "expected a crop_size or shape"),
        ("min_crop_area: 0.5", "no effect without"),
        ('random_resized_crop: true mean_file: "set.npz"', "use mean_value"),
    ],
)
def test_settings_that_cannot_work(fields, message):
    with pytest.raises(InputError, match=message):
        output(fields)
