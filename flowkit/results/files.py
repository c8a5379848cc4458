"""Read the scored files again, and update the paths that results store."""

import dataclasses
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr
from msgspec.structs import replace

from flowkit.arrays.conversion import mask_invalid
from flowkit.arrays.resampling import select_first_subpixels
from flowkit.datasets.ground_truth import (
    FRAME_FIELDS,
    PARTS,
    REGION_PREFIX,
    SUBPIXEL_FLOW,
    PairArrays,
    get_size,
    hash_frames,
    hash_ground_truth,
    mask_ground_truth,
)
from flowkit.datasets.index import Index, open_index
from flowkit.datasets.manifest import is_manifest_path, load_manifest
from flowkit.datasets.predictions import Prediction, get_forward_displacement, interpolate_to_pixels
from flowkit.datasets.selection import name_predictions
from flowkit.datasets.sources import Source, locate_predictions
from flowkit.datasets.xarray_backend import Origin, build_pair_dataset, build_prediction_dataset
from flowkit.errors import InputError, format_list, make_unknown_error
from flowkit.io.files import AnyPath, expand_path, to_portable_path
from flowkit.io.flow import build_flow_dataset
from flowkit.metrics.alignment import (
    AlignedPair,
    Region,
    RegionSet,
    add_derived_masks,
    align_in_shared_area,
    align_pair,
)
from flowkit.metrics.registry import ScoreKey
from flowkit.options import PerMethod, PredictionOptions, parse_prediction_options, with_options
from flowkit.protocols import SHARED, list_optional_regions
from flowkit.results.aggregation import compute_pair_scores, get_variable
from flowkit.results.metadata import RunMetadata, assign_baseline, assign_convention, get_metadata
from flowkit.results.provenance import get_run_options
from flowkit.results.schema import encode_methods
from flowkit.results.validation import Results, as_results


class ScoredFiles:
    """The files that results were scored from. Reading a file that has changed since raises `InputError`.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    paths_from
        The directory that the results' relative paths start from.
    """

    def __init__(self, results: Results, paths_from: AnyPath = ".") -> None:
        self._results = as_results(results, any_regions=True)
        self._paths_from = expand_path(paths_from)
        self._sources: dict[str, Source] = {}
        self._cached_pair: tuple[str, PairArrays] = ("", {})
        self._metadata = get_metadata(self._results)
        self._options = get_run_options(self._results)
        self.methods = self._metadata.methods

    @cached_property
    def index(self) -> Index:
        """The pairs that the dataset's directory has now."""
        data = self._metadata.data_path
        if not data:
            raise InputError(
                "These results were scored in memory, so they have no files to show. Pass directories to evaluate."
            )
        manifest = self._metadata.manifest
        if is_manifest_path(manifest):
            manifest = self._resolve_path(manifest)
        roots = [self._resolve_path(root) for root in self._metadata.get_method_values("data").values() if root]
        root = next(filter(os.path.exists, roots), data)  # merged results may record several directories
        index = open_index(manifest, root, self._metadata.split, self._metadata.truth_encoding)
        return index.apply_convention(self._metadata.convention.name)

    def truth(self, pair: str) -> xr.DataArray:
        """Return one pair's ground truth, with NaN where it is not scored.

        Parameters
        ----------
        pair
            The pair's id.
        """
        arrays = self.read_arrays(pair)
        field_name = self.index.reader.ground_truth_field
        if field_name is None:
            raise InputError(f"{self.index.root} has no ground truth. Call `prediction` instead of `truth`.")
        return build_flow_dataset(mask_ground_truth(arrays, field_name))["flow"]

    def prediction(self, pair: str, method: str) -> xr.DataArray:
        """Return one method's flow on a pair, in pixels, as it was scored. Window vectors have their own x and y.

        Parameters
        ----------
        pair
            The pair's id.
        method
            The method's name.
        """
        prediction = self.read(pair, method)
        flow = build_flow_dataset(prediction.flow)["flow"]
        return flow.assign_coords(y=prediction.grid[0], x=prediction.grid[1]) if prediction.grid else flow

    def at_pixels(self, pair: str, method: str) -> xr.DataArray:
        """Return the forward displacement at each pixel, so that methods on any grids can be subtracted.

        It is NaN outside the pair's mask, and where no valid window vectors enclose the pixel.

        Parameters
        ----------
        pair
            The pair's id.
        method
            The method's name.
        """
        arrays = self.read_arrays(pair)
        flow = get_forward_displacement(self.read(pair, method), get_size(arrays))
        return build_flow_dataset(mask_invalid(flow, arrays.get("mask")))["flow"]

    def sample(self, count: int) -> list[str]:
        """Return the ids of a seeded random sample of pairs, without those whose files have changed.

        Parameters
        ----------
        count
            The number of pairs to draw.
        """
        pairs = self._metadata.pairs
        rows = np.random.default_rng(0).permutation(len(pairs))[:count]
        unchanged_pairs = []
        for row in rows:
            with suppress(InputError):
                for method in self.methods:
                    self.read(pairs[row], method)
                unchanged_pairs.append(pairs[row])
        return unchanged_pairs

    def find_predictions(self) -> None:
        """Search the methods' directories now. A missing directory raises only when one of its pairs is read."""
        for method in self.methods:
            with suppress(InputError):
                self._get_source(method)

    def read_arrays(self, pair: str) -> PairArrays:
        """Read the ground truth and the masks of ``pair``, and its frames if a score needed them."""
        if pair == self._cached_pair[0]:
            return self._cached_pair[1]
        self._cached_pair = ("", {})
        if pair not in self.index.rows:
            raise InputError(f"{pair} is not in {self.index.root}. Restore its files, or the pair's original id.")
        with_frames = "frames_hash" in self._results or not self.index.has_ground_truth
        arrays = self.index.reader.select_scored_fields(with_frames).read(self.index.rows[pair])
        # Results of format 2 hashed arrays in their memory order.
        hashes = {"truth_hash": {hash_ground_truth(arrays), hash_ground_truth(arrays, "K")}}
        if "frames_hash" in self._results:
            hashes["frames_hash"] = {hash_frames(arrays)}
        for method, name in itertools.product(self.methods, hashes):
            stored = get_variable(self._results, name, method)[self._get_row(pair)]
            if self._metadata.by_method[method].data and not math.isnan(stored) and stored not in hashes[name]:
                raise _make_changed_error(f"The data of {pair} in {self.index.root}")
        arrays = add_derived_masks(arrays, list_optional_regions(self._options))
        if SUBPIXEL_FLOW in arrays and self._metadata.convention.uses_first_vector:
            arrays["flow"] = select_first_subpixels(arrays.pop(SUBPIXEL_FLOW))
        self._cached_pair = (pair, arrays)
        return arrays

    def read_frames(self, pair: str) -> PairArrays:
        """Read both frames of ``pair``. Return an empty dict if they are unscored, and absent or damaged."""
        arrays = self.read_arrays(pair)
        if "image1" not in arrays:
            with suppress(InputError):
                frames = self.index.reader.select_fields(FRAME_FIELDS).read(self.index.rows[pair])
                arrays = frames if frames and get_size(frames) == get_size(arrays) else {}
        return {field_name: arrays[field_name] for field_name in FRAME_FIELDS if field_name in arrays}

    def read(self, pair: str, method: str) -> Prediction:
        """Read the flow and the uncertainty of ``method`` on ``pair``, and verify that they were the scored ones."""
        arrays = self.read_arrays(pair)
        source = self._get_source(method)
        if not source.files["flow"].get(pair):
            raise InputError(f"{source.method.path} no longer has one file for {pair}. Restore it, or score again.")
        reader = source.create_reader([pair])
        prediction = reader.read(0, get_size(arrays))
        stored_hash = get_variable(self._results, "prediction_hash", method)[self._get_row(pair)]
        if math.isnan(stored_hash):
            has_changed = self._has_other_epe(pair, method, arrays, prediction)
        else:
            if prediction.content_hash != stored_hash:
                prediction = dataclasses.replace(reader, hash_order="K").read(0, get_size(arrays))
            has_changed = prediction.content_hash != stored_hash
        if has_changed:
            raise _make_changed_error(format_list(list(reader.iter_paths()), separator=" or "))
        return prediction

    def align(self, pair: str, method: str, region: str = "all", *, at_pixels: bool = False) -> AlignedPair:
        """Return a method's prediction with its ground truth, restricted to the positions scored in ``region``.

        With ``at_pixels``, window vectors are interpolated to every pixel, so that all methods have one grid.
        """
        options = replace(self._options, compare="dense") if at_pixels else self._options
        arrays = self.read_arrays(pair)
        prediction = self.read(pair, method)
        if not self._metadata.regions:  # without a ground truth, align_pair resamples nothing
            if at_pixels:
                prediction = dataclasses.replace(interpolate_to_pixels(prediction, get_size(arrays)), grid=None)
            return align_pair(arrays, prediction, options)
        if region == SHARED.name and self._metadata.shares_points:
            predictions = [self.read(pair, name) for name in self.methods]
            return align_in_shared_area(arrays, predictions, options)[self.methods.index(method)]

        definition = self._metadata.find_region(region)
        if REGION_PREFIX + region in arrays:
            definition = Region(region, "", inside=(REGION_PREFIX + region,))
        if definition is None:
            raise InputError(f"Results do not store the mask of the region {region}. Select the region all.")
        region_set = RegionSet(ground_truth_field=definition.get_ground_truth_field(arrays))
        aligned = align_pair(arrays, prediction, options, region_set).select_region(definition)
        if region in PARTS and self._metadata.convention.moving_parts_only:
            return aligned.apply_mask(aligned.arrays["flow"].any(axis=-1))
        return aligned

    def open_datasets(self, pair: str, method: str) -> tuple[xr.Dataset, xr.Dataset]:
        """Return one pair as `open_dataset` gives it, and a method's prediction as `open_predictions` does."""
        self.read(pair, method)
        origin = Origin(self._metadata.data_path, self.index, self.index.take([self.index.rows[pair]]))
        predictions = build_prediction_dataset(dataclasses.replace(origin, source=self._get_source(method)))
        return build_pair_dataset(origin).isel(pair=0), predictions.isel(pair=0)

    def _resolve_path(self, stored_path: str) -> str:
        """Return the first existing path among the base directories. Results of format 1 record a third one."""
        base_directories: list[AnyPath] = [self._paths_from, ".", self._metadata.base_directory]
        paths = [Path(base_directory, expand_path(stored_path)) for base_directory in base_directories]
        return os.fspath(next((path for path in paths if path.exists()), stored_path))

    def _get_source(self, name: str) -> Source:
        """Return the prediction files of the method ``name``. The directory search runs once."""
        if name not in self.methods:
            raise make_unknown_error("method", name, self.methods)
        if name not in self._sources:
            method = self._metadata.get_prediction_options(name)
            if not method.path:
                raise InputError(f"{name} has no single directory: it was scored in memory or in shards. Pass `pred=`.")
            members = tuple(map(self._resolve_path, method.ensemble))
            method = replace(
                method,
                path=self._resolve_path(method.path),
                uncertainty=method.uncertainty and self._resolve_path(method.uncertainty),
                backward=method.backward and self._resolve_path(method.backward),
                ensemble=members,
                occlusion=None,
            )
            self._sources[name] = locate_predictions(self.index.select_subsets(self._metadata.subsets), method)
            self._sources[name].directories.clear()  # their listings are large, and no longer needed
        return self._sources[name]

    def _get_row(self, pair: str) -> int:
        """Return the index of the id ``pair`` along the results' axis."""
        pairs = self._results.get_index("pair")
        if pair not in pairs:
            raise make_unknown_error("pair", pair, pairs[:20])
        return pairs.get_loc(pair)

    def _has_other_epe(self, pair: str, method: str, arrays: PairArrays, prediction: Prediction) -> bool:
        """Return whether the pair's EPE differs from the stored one, which identifies files that have no hash."""
        if not self.index.has_ground_truth or not self._metadata.by_method[method].can_be_rescored:
            return False
        stored = compute_pair_scores(self._results, method, ScoreKey("epe", self._metadata.first_region))
        current = align_pair(arrays, prediction, self._options).compute_epe()
        return not np.isclose(current, stored[self._get_row(pair)], rtol=1e-5, equal_nan=True)


def _make_changed_error(description: str) -> InputError:
    return InputError(f"{description} has changed since it was scored. Restore the original files, or score again.")


Directories = AnyPath | Sequence[AnyPath] | Mapping[str, AnyPath]
"""One method's directory, or several: by method name, or each named like its method."""


@with_options("These results are already scored. Remove it, or score again from the data and the predictions.")
def reopen(
    results: Results,
    *,
    benchmark: AnyPath | None = None,
    data: AnyPath | None = None,
    pred: Directories | None = None,
    uncertainty: Directories | None = None,
    ensemble: PerMethod[Sequence[AnyPath]] = None,
    convention: str | None = None,
    variant: PerMethod[str] = None,
    baseline: str | None = None,
) -> xr.Dataset:
    """Return stored results with new paths, variants, baseline or convention. Nothing is scored again.

    One pair is read from each new path, and `InputError` is raised unless its files are those that were scored.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    benchmark
        The new path of a custom manifest. A benchmark's name is only validated against the results.
    data
        The dataset's new directory.
    pred
        The new prediction directories: one method's directory, or a dict of directories by name.
    uncertainty
        The same for uncertainty maps. Those that are in their predictions' directory move with them.
    ensemble
        The new directories of all members of an ensemble: a list, or a dict of lists by name.
    variant
        The variant that the methods are seeds of: one name, or a dict of names by method or by current variant.
    """
    results = assign_convention(as_results(results), convention)
    metadata = get_metadata(results)
    if benchmark:
        if load_manifest(benchmark).name != metadata.benchmark:
            raise InputError(f"These results are of {metadata.benchmark}, not of {benchmark}. Pass their benchmark.")
        results = results.assign_attrs(manifest=to_portable_path(benchmark))

    has_moved = data or pred or uncertainty or ensemble
    if not (has_moved or variant):
        return assign_baseline(results, baseline)

    paths = _map_to_methods(metadata, pred)
    uncertainty_paths = _map_to_methods(metadata, uncertainty)
    ensembles = _parse_ensembles(metadata, ensemble)
    regrouped = _parse_variants(metadata, variant)
    methods = []
    for name, method in metadata.by_method.items():
        old = method.options
        new = ensembles.get(name) or replace(old, path=paths.get(name, old.path))
        if name in uncertainty_paths and not old.uncertainty:
            raise InputError(f"{name} was scored without an uncertainty. To add one, score it again.")
        options = replace(
            old,
            path=new.path,
            ensemble=new.ensemble,
            uncertainty=uncertainty_paths.get(name, new.path if old.uncertainty == old.path else old.uncertainty),
            backward=new.path if old.backward == old.path else old.backward,
            variant=regrouped[name].variant or old.variant,
        )
        methods.append(method._replace(options=options, data=os.fspath(data or method.data)))
    reopened = assign_baseline(results.assign_coords(encode_methods(methods)), baseline)
    if not has_moved:
        return reopened

    # The hashes of in-memory arrays do not identify files.
    is_from_files = (results["method_data"] != "") & (results["method_path"] != "")
    for name in filter(reopened.__contains__, ("truth_hash", "frames_hash", "prediction_hash")):
        reopened[name] = reopened[name].variable.where(is_from_files.variable)
    files = ScoredFiles(reopened)
    try:
        files.read_arrays(metadata.pairs[0])
        for name in {*paths, *uncertainty_paths, *ensembles}.intersection(files.methods):
            files.read(metadata.pairs[0], name)
    except InputError as error:
        raise InputError(f"The data and the predictions must be those that were scored. {error}") from None
    return reopened


def _parse_ensembles(metadata: RunMetadata, ensemble: PerMethod[Sequence[AnyPath]]) -> dict[str, PredictionOptions]:
    """Return the new member directories, as options, of each method that ``ensemble`` applies to."""
    names = [name for name in metadata.methods if metadata.get_prediction_options(name).ensemble]
    if ensemble and not names:
        raise InputError("None of these methods is an ensemble. Remove `ensemble=`, or score them again.")
    by_method = parse_prediction_options(dict.fromkeys(names, ""), {"ensemble": ensemble})
    return {name: options for name, options in by_method.items() if options.ensemble}


def _map_to_methods(metadata: RunMetadata, directories: Directories | None) -> dict[str, str]:
    """Return ``directories`` by method name, and raise `InputError` for a method that the results lack."""
    methods = metadata.all_methods
    if not directories:
        return {}
    if len(methods) == 1 and isinstance(directories, str | os.PathLike):
        directories = {methods[0]: directories}
    paths = {name: to_portable_path(str(directory)) for name, directory in name_predictions(directories).items()}
    for name in paths.keys() - methods:
        raise InputError(
            f"{make_unknown_error('method', name, methods)} To add a method, score it and merge the results."
        )
    return paths


def _parse_variants(metadata: RunMetadata, variant: PerMethod[str]) -> dict[str, PredictionOptions]:
    """Return each method's new variant, as options. A key of ``variant`` names a method, or all seeds of a variant."""
    if isinstance(variant, Mapping):
        seeds = metadata.variants | {name: [name] for name in metadata.all_methods}
        variant = {seed: new_name for name, new_name in variant.items() for seed in seeds.get(name, [name])}
    return parse_prediction_options(dict.fromkeys(metadata.all_methods, ""), {"variant": variant or None})
