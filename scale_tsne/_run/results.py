"""Saves a job's results in the form that it asks for, or rescues them if that fails."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from scale_tsne._display.kept_colors import kept_colors
from scale_tsne._engine.runtime.run import Run
from scale_tsne._io.lazy import cell_name_blocks, open_lazily
from scale_tsne._io.saving.annotated import copy_cell_names, save_anndata, save_with_input
from scale_tsne._io.saving.fcs import save_fcs
from scale_tsne._io.saving.fcs_study import save_study
from scale_tsne._io.saving.rescue import rescuing
from scale_tsne._io.saving.table import Column, save_csv
from scale_tsne._io.snapshot import InputSnapshot
from scale_tsne._study.anndata.objects import assemble
from scale_tsne._study.anndata.selection import spread_entry, take_cells
from scale_tsne._study.labels import joined_labels, label_columns, score_columns
from scale_tsne._study.records.reading import our_records
from scale_tsne._study.study import Entries, Study, write_entries

from .opening import OpenedJob, reads_tubes, study_in


class JobResults:
    """`made` is the study after the steps that have run."""

    def __init__(self, opened: OpenedJob, made: Study, snapshot: InputSnapshot, run: Run) -> None:
        self._job, self._files, self._source = opened.job, opened.files, opened.source
        self._steps = opened.plan.steps
        self._made = made
        self._snapshot = snapshot
        self._run = run

    def save(self) -> list[Path]:
        """Returns the files that it wrote."""
        files = self._files
        with self.rescuing():
            self._snapshot.check()
            if files.is_fcs:
                return self._save_fcs()
            if files.is_csv:
                asked = self._job.output.obs
                labels, scores = label_columns(self._made, asked), score_columns(self._made, asked)
                return save_csv(files.target, self._cell_names, self._maps(), labels, scores)
            if self._job.output.small:
                self._save_small()
            elif self._job.saves_only_kept_cells and self._made.rows is not None:
                self._save_kept_cells()
            else:
                self._save_with_input()
        return [files.target]

    def rescuing(self) -> AbstractContextManager[None]:
        return rescuing(
            self._files.target,
            lambda: self._without_input(self._made.entries),
            self._snapshot.names,
            maps_alone=lambda: self._without_input(self._small_entries()),
        )

    def _maps(self) -> dict[str, Any]:
        return {each.obsm_key: self._made.obsm[each.obsm_key] for each in self._job.all_maps}

    def _cell_names(self) -> Iterable[str]:
        if self._snapshot.names is None:
            return self._made.adata.obs_names
        return chain.from_iterable(cell_name_blocks(self._snapshot.names, self._made.rows))

    def _save_fcs(self) -> list[Path]:
        files, made, asked = self._files, self._made, self._job.output.obs
        columns: dict[str, Column] = {**label_columns(made, asked), **score_columns(made, asked)}
        if not reads_tubes(self._source):
            return save_study(files.target, made, self._maps(), columns, as_folder=files.is_folder)
        maps = {key: self._spread(f"obsm/{key}", each) for key, each in self._maps().items()}
        columns = {name: self._spread(f"obs/{name}", each) for name, each in columns.items()}
        parts = self._source.parts
        return save_fcs(files.target, parts, files.read, maps, columns, as_folder=files.is_folder)

    def _small_entries(self) -> Entries:
        made = self._made
        declared = {path for step in self._steps for path in step.writes.small_paths}
        asked = {f"obs/{name}": made.column("obs", name).values for name in self._job.output.obs}
        return {path: value for path, value in made.entries.items() if path in declared} | asked

    def _save_small(self) -> None:
        names = self._snapshot.names
        if names is None:
            small = AnnData(obs=pd.DataFrame(index=self._made.adata.obs_names))
            write_entries(small, self._small_entries())
            save_anndata(small, self._files.target)
            return
        if self._made.rows is not None:
            all_names, names = names, names.with_stem("chosen")
            copy_cell_names(all_names, names, self._made.rows)
        save_with_input(names, self._files.target, self._small_entries())

    def _save_kept_cells(self) -> None:
        kept = self._made.adata
        if self._source.lazy:  # the job's own object lacks the columns that no step asked for
            assert self._made.rows is not None
            kept = take_cells(open_lazily(self._files.inputs[0]), self._made.rows)
        write_entries(kept, self._made.entries)
        save_anndata(kept, self._files.target, self._run)

    def _save_with_input(self) -> None:
        left_out = self._only_of_some_cells()
        entries = {
            path: self._spread(path, value)
            for path, value in self._made.entries.items()
            if path not in left_out
        }
        entries |= self._joined_labels()
        if self._source.lazy:
            source = self._files.inputs[0]
            save_with_input(
                source, self._files.target, entries, self._run, check=self._snapshot.check
            )
        else:
            write_entries(self._source.adata, entries)
            save_anndata(self._source.adata, self._files.target, self._run)

    def _joined_labels(self) -> Entries:
        """For the columns in which the cells that were left out keep the labels that they had."""
        rows = self._made.rows
        if rows is None:
            return {}
        whole = study_in(self._source)
        joins = {name: old for step in self._steps for name, old in step.writes.joins.items()}
        entries: Entries = {}
        for name, old in joins.items():
            if whole.has(f"obs/{old}"):
                labels = self._made.entries[f"obs/{name}"]
                joined = joined_labels(whole.column("obs", old), labels, rows)
                entries |= {f"obs/{name}": joined} | kept_colors(whole, name, joined)
        return entries

    def _only_of_some_cells(self) -> set[str]:
        """scanpy would take a graph, or the PCA that it falls back on, for that of all cells."""
        paths: set[str] = set()
        if self._made.rows is None:
            return paths
        for key, record in our_records(self._made, "pca", "graph"):
            if self._made.is_new(f"uns/{key}"):
                paths |= {
                    f"uns/{key}",
                    *record.wrote,
                    *(f"obsm/{name}" for name in record.matrices),
                }
        return paths

    def _without_input(self, entries: Mapping[str, object]) -> AnnData:
        """These results, with what is in memory of obs and var, and no matrix of the input."""
        made = self._made
        obs = made.adata.obs
        if self._source.lazy:  # the names in the snapshot are those of all its cells
            obs = pd.DataFrame(index=pd.RangeIndex(self._n_cells_read))
            entries = {path: self._spread(path, value) for path, value in entries.items()}
        results = assemble(None, obs, made.var.copy())
        write_entries(results, entries)
        return results

    @property
    def _n_cells_read(self) -> int:
        return self._source.parts[-1].rows.stop

    def _spread(self, path: str, value: Any) -> Any:
        """With a row for each cell of the input, which is missing for those that were left out."""
        rows = self._made.rows
        return value if rows is None else spread_entry(path, value, rows, self._n_cells_read)
