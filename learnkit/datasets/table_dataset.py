"""A dataset that is a table, with little more said than which column to predict."""

import contextlib
import copy
import dataclasses
import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from learnkit._support.arguments import checked
from learnkit._support.redaction import redactor
from learnkit._support.wording import count
from learnkit.datasets.base import Dataset, keeps_methods
from learnkit.datasets.conversion import Converter
from learnkit.datasets.dense import DenseDesignMatrix
from learnkit.datasets.derived import find_core, join_sources
from learnkit.datasets.identity import hash_rows
from learnkit.datasets.items import ItemLoader
from learnkit.datasets.pictures import Picture, check_pictures
from learnkit.datasets.recipes import AppliesToDataset, find_recipe
from learnkit.datasets.resident import Storage
from learnkit.datasets.steps import can_repeat, could_become, take_apart
from learnkit.datasets.tables.columns import CategoryColumn, Column, NumberColumn, Surprises
from learnkit.datasets.tables.conventions import DateOrder, ReadOptions
from learnkit.datasets.tables.finding_media import add_media
from learnkit.datasets.tables.fitting import WEIGHTS, Roles, Task, check_roles, fit_recipe, holds_classes, keep_labelled
from learnkit.datasets.tables.identifiers import can_split_by, find_identifiers
from learnkit.datasets.tables.media import find_folder, name_source, read_free_texts
from learnkit.datasets.tables.notation import read_label
from learnkit.datasets.tables.reading import read_table
from learnkit.datasets.tables.recipe import TableRecipe, report_surprises
from learnkit.datasets.tables.table import Table, listing
from learnkit.datasets.tables.targets import find_unlabelled, report_unlabelled
from learnkit.datasets.vector_spaces import VectorSpacesDataset
from learnkit.errors import InputError
from learnkit.spaces import ColumnSpace, DataSpecs, IndexSpace, Space, VectorSpace

log = logging.getLogger(__name__)

Name = str | int | float
Names = Sequence[Name] | Name
"""YAML reads a heading such as ``2024`` as a number."""
Encoded = DenseDesignMatrix | VectorSpacesDataset


class TableDataset(Dataset):
    """A dataset read from a table with named columns: a text, xlsx, Parquet, ARFF or MATLAB file, or a DataFrame.

    Numbers are standardised, categories and dates are encoded, and gaps are filled. That is fitted when the examples
    are first needed: on the training rows alone under a :class:`Split`, and not at all in a monitoring set, which takes
    the training set's encodings. The model keeps them as a :class:`TableRecipe`, so it predicts from raw tables.

    Args:
        path: The file, a folder of Parquet files, or a DataFrame. A text file may be gzipped.
        target: The name of the column to predict, or ``None`` for a model that needs no targets. Rows with a gap in it
            are left out. With a list of several, each is a source under its own name, and a row that has only some of
            them is kept, for a model whose heads are in ``MaskedTargets``.
        id_column: A column that names the rows. It is copied to predictions, and not learnt from. By default it is one
            with a name such as ``id`` whose values never repeat, if there is any.
        features: The columns to learn from; by default, all others but for ids, constant ones and free text.
        task: Whether the target holds classes or values. With ``auto``, text or up to 20 different whole numbers are
            classes. For several targets it can be a mapping from their names.
        categorical: Columns to take as categories, though they may look like numbers or ids. Case counts in them.
        ignore: Columns to leave out.
        classes: All the classes, in the order of the model's outputs; by default, those of the training rows, sorted.
        missing_values: What stands for a gap, besides an empty cell, ``NA``, ``?`` and the like.
        not_missing: What is a class or a category, though it looks like a gap, as ``NA`` for North America does.
        header: Whether the file has a row that names the columns. Without one they are ``column 1``, ``column 2`` and
            so on. By default it has, unless its first row is like the others.
        decimal: The decimal mark. By default the cells show it, and a file that leaves it in doubt is refused.
        date_order: How to read ``01/02/2024``. By default the cells show it, and a file that leaves it in doubt is
            refused.
        separator: The character between cells. By default it is found among comma, semicolon, tab, bar and
            spaces. A space stands for any run of them.
        sheet: The name of the sheet of a workbook; by default, the only one that has the columns.
        preprocessor: It is fitted on the encoded training rows, and applied to all rows.
        weights: A column with the weight of each row. Divided by its training mean, it is the source ``weights``, which
            the cost must name as its ``weights_source``. Rows with a weight of 0 are left out.
        embed: Whether the model begins with ``NumberEmbedding`` and ``CategoryEmbedding``. Numbers are then scaled by
            their median and quartiles, and each category is one code. By default the 200 commonest are made one-hot.
        text: Columns of free text. Each is a source under its own name, for a ``Pretrained`` or a ``TextEmbedding``.
        pictures: Columns with the paths of pictures, from the table's folder or the working directory. Each is a source
            under its own name, of images of 64 by 64 pixels unless a ``Pretrained`` reads it. A gap is plain grey.

    Example:
        >>> import pandas as pd
        >>> from learnkit.datasets import TableDataset
        >>> frame = pd.DataFrame({"age": [20, 40], "city": ["Oslo", "Rome"], "bought": ["yes", "no"]})
        >>> table = TableDataset(frame, target="bought")
        >>> table.X.tolist()  # The standardised age, and then an input for each city.
        [[-1.0, 1.0, 0.0], [1.0, 0.0, 1.0]]
        >>> table.get_recipe().classes, table.y.tolist()
        (['no', 'yes'], [[1], [0]])
    """

    # The encodings and the encoded examples, once needed. With no underscore, so that a checkpoint sees them change.
    fitted: tuple[TableRecipe, Encoded] | None = None
    items_checksum: int | None = None
    """Of the texts and the sizes of the pictures, by which a resumed run sees that they have changed.

    :meta private:
    """
    _items: Mapping[str, list[Any]]
    """The texts or the pictures of each such source."""
    _folder: Path
    _table: Table
    _roles: Roles
    _origin: "TableDataset"
    _preprocessor: AppliesToDataset | None
    _columns: tuple[TableRecipe, ColumnSpace] | None = None
    _dropped: Sequence[str] = ()
    _leader: "TableDataset | TableRecipe | None" = None

    @checked
    def __init__(
        self,
        path: str | Path | Any,
        target: Names | None,
        id_column: Name | None = None,
        features: Names | None = None,
        task: Task | Mapping[Name, Task] = "auto",
        *,
        categorical: Names | None = (),
        ignore: Names | None = (),
        classes: Sequence[Any] | None = None,
        missing_values: Sequence[Any] | str | float | None = (),
        not_missing: Sequence[Any] | str | None = (),
        header: bool | None = None,
        decimal: Literal[".", ","] | None = None,
        date_order: DateOrder | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        sheet: Name | None = None,
        preprocessor: AppliesToDataset | None = None,
        weights: Name | None = None,
        embed: bool = False,
        text: Names | None = (),
        pictures: Names | None = (),
    ) -> None:
        if embed and preprocessor is not None:
            raise InputError("A preprocessor would spoil the codes of the categories. Leave out one.", self, "embed")
        self._origin = self
        self._preprocessor = preprocessor
        given: dict[str, Any] = {"target": target, "id_column": id_column, "features": features}
        given |= {"categorical": categorical, "ignore": ignore, "weights": weights, "text": text, "pictures": pictures}
        tasks: dict[Any, Any] = dict(task) if isinstance(task, Mapping) else dict.fromkeys(_as_texts(target), task)
        given["task"] = list(tasks)
        named = {argument: _as_texts(names) for argument, names in given.items()}
        sheet = None if sheet is None else str(sheet)
        gaps = _as_texts(missing_values), _as_texts(not_missing)
        options = ReadOptions(separator, encoding, sheet, decimal, date_order, *gaps, header)
        classified = [str(name) for name, own in tasks.items() if own == "classification"]
        labelled = [*named["id_column"], *named["categorical"], *(classified if classes is None else named["target"])]
        labelled += [*named["text"], *named["pictures"]]
        self._folder = find_folder(path)
        with self._taking_blame():
            table = read_table(path, [name for names in named.values() for name in names], options, labelled)
            named = {argument: table.require(names, argument) for argument, names in named.items()}
            if not len(table):
                raise InputError(f"{table.name} has a header, but no rows.")
        check_roles(named, has_classes=classes is not None, owner=self)
        if classes is not None and "regression" in tasks.values():
            raise InputError("A regression has no classes.", self, "classes")
        said = {name for argument, names in named.items() if argument != "ignore" for name in names}
        with self._taking_blame():
            identifiers = find_identifiers(table, [name for name in table.columns if name not in said])
            self._table = self._keep_labelled(table, named["target"], _as_texts(classes)) if named["target"] else table
            for name in named["weights"]:
                self._table = _keep_weighted(self._table, name)
        unsaid: dict[str, Any] = dict.fromkeys(named["target"], "auto")
        self._roles = Roles(
            targets=named["target"],
            id_column=next(iter(named["id_column"]), None),
            features=None if features is None else list(dict.fromkeys(named["features"])),
            tasks=unsaid | dict(zip(named["task"], tasks.values(), strict=True)),
            weights=next(iter(named["weights"]), None),
            embed=embed,
            categorical=named["categorical"],
            ignore=named["ignore"],
            texts=list(dict.fromkeys(named["text"])),
            pictures=list(dict.fromkeys(named["pictures"])),
            classes=None if classes is None else _as_texts(classes),
            identifiers=identifiers,
        )

    @property
    def X(self) -> np.ndarray:
        """The encoded features, of shape (rows, inputs)."""
        return np.asarray(self._fit()[1].get_design_matrix())

    @property
    def y(self) -> np.ndarray | None:
        """The numbers of the classes, or the standardised values, of shape (rows, 1), if it has one target."""
        return self.get(["targets"], np.arange(len(self)))[0] if self.has_targets() else None

    def get_recipe(self) -> TableRecipe:
        return self._fit()[0]

    def get_num_examples(self) -> int:
        return len(self._table)

    def get_data_specs(self) -> DataSpecs:
        recipe, matrix = self._fit()
        if not (recipe.embeds or recipe.media):
            return matrix.get_data_specs()
        spaces = matrix.get_sources()
        if not recipe.features:
            del spaces["features"]
        elif recipe.embeds:
            if self._columns is None or self._columns[0] is not recipe:
                self._columns = recipe, ColumnSpace([kind for each in recipe.features for kind in each.list_kinds()])
            spaces["features"] = self._columns[1]
        return join_sources({source: recipe.get_media_space(source) for source in recipe.media} | spaces)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        recipe, matrix = self._fit()
        if not self._items:
            return matrix.get(sources, indices)
        plain = [source for source in sources if source not in self._items]
        batches = dict(zip(plain, matrix.get(plain, indices), strict=True))
        for source in self._items.keys() & set(sources):
            space = recipe.get_media_space(source)
            batches[source] = ItemLoader(space, space)([self._items[source][index] for index in indices])
        return [batches[source] for source in sources]

    def get_items(self, source: str, indices: np.ndarray) -> Sequence[Any] | None:
        if source in self._fit()[0].media and self.is_lookup():
            return [self._items[source][index] for index in indices]
        return super().get_items(source, indices)

    def get_converter(self, source: str, space: Space) -> Converter:
        recipe, matrix = self._fit()
        return super().get_converter(source, space) if source in recipe.media else matrix.get_converter(source, space)

    def get_storage(self, source: str) -> Storage | None:
        recipe, matrix = self._fit()
        return None if source in recipe.media else matrix.get_storage(source)

    def is_lookup(self) -> bool:
        return keeps_methods(self, TableDataset)

    def follow(self, training_set: Dataset) -> None:
        """Take the encodings of ``training_set``, if it is a table too, in place of fitting any."""
        leader = find_core(training_set)
        recipe = leader.get_recipe() if isinstance(leader, Dataset) else None
        if isinstance(recipe, TableRecipe) and (self.fitted is None or self.fitted[0] is not recipe):
            self._leader = leader
            self.fitted = None

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        if not isinstance(recipe, TableRecipe) or (self.fitted is not None and self.fitted[0] is recipe):
            return
        steps = take_apart(recipe)[1]
        own = take_apart(self._preprocessor and find_recipe(self._preprocessor))[1]
        if self._asks_for(recipe) and could_become(own, steps, extend) and can_repeat(steps):
            if recipe.target is None and self._roles.targets:
                recipe = copy.copy(recipe)
                recipe.target, *recipe.further_targets = self.get_recipe().targets
            self._leader = recipe
            self.fitted = None

    def identify_rows(
        self, recipe: Any = None, rows: np.ndarray | None = None, in_any_order: bool = False
    ) -> np.ndarray | None:
        recipe = recipe if isinstance(recipe, TableRecipe) else self.get_recipe()
        table = self._table if rows is None else self._table.take(rows)
        table.conventions.inherit(recipe.conventions, recipe.missing_values)
        columns: dict[str, Column | None] = {column.name: column for column in recipe.features}
        columns |= dict.fromkeys(recipe.media.values())
        columns |= dict(zip(self._roles.targets, recipe.targets, strict=False))
        if recipe.id_column is not None and table.find(recipe.id_column):
            columns[recipe.id_column] = None
        with self._taking_blame():
            pairs = zip(table.require(list(columns)), columns.values(), strict=True)
            # Columns go by name, so their order never counts.
            return hash_rows([np.nan_to_num(_read_values(table, *pair), nan=np.inf) for pair in pairs])

    def divide(self, parts: Sequence[np.ndarray], ignore: Sequence[str] = ()) -> list[Self]:
        """A dataset for each array of rows. The first fits the encodings, without the columns in ``ignore``.

        :meta private:
        """
        unasked = [name for name in self._table.require(ignore) if name not in (self._roles.features or ())]
        roles = dataclasses.replace(self._roles, ignore=[*self._roles.ignore, *unasked])
        datasets = [copy.copy(self) for _ in parts]
        for dataset, rows in zip(datasets, parts, strict=True):
            dataset._table = self._table.take(rows)
            dataset._roles = roles
            dataset.fitted = None
            dataset._leader = self._leader if dataset is datasets[0] else datasets[0]
        return datasets

    def find_groups(self) -> str | None:
        """A column of ids that repeat, if there is one by which the rows can be held out. That of persons comes first.

        :meta private:
        """
        found = self._roles.identifiers
        names = [name for kind in ("person", "group") for name in found if found[name] == kind]
        return next((name for name in names if can_split_by(self._table, name)), None)

    def take_up_media(self, besides: Sequence[str] = ()) -> dict[str, list[str]]:
        """Before it is fitted, add the columns that look like ``text`` or ``pictures``, and return all of each kind.

        :meta private:
        """
        roles = self._roles = add_media(self._table, self._roles, self._folder, besides)
        return {kind: list(names) for kind, names in (("text", roles.texts), ("pictures", roles.pictures)) if names}

    def read_media(self) -> tuple[dict[str, list[str]], list[str]]:
        """The texts of each source of those, and the sources of pictures.

        :meta private:
        """
        texts = {name_source(name): list(read_free_texts(self._table, name)) for name in self._roles.texts}
        return texts, list(map(name_source, self._roles.pictures))

    def read_column(self, name: str, ordered: bool = False) -> np.ndarray:
        """A column as labels to split the rows by; or, if it must be ``ordered``, as numbers.

        :meta private:
        """
        table = self._table
        [name] = table.require([name])
        with self._taking_blame():
            if ordered:
                keys = table.read_dates(name) if table.guess_kind(name) == "date" else table.read_numbers(name)
            else:
                keys = table.read_labels(name)
            if (gaps := np.flatnonzero(np.isnan(keys) if ordered else keys == "")).size:
                raise table.error_at(gaps[0], name, "does not say which part of the split the row is in. Fill it in.")
        return keys

    def has_gaps_in(self, target: str) -> bool:
        """:meta private:"""
        return len(keep_labelled(self._table, target, self._roles)) < len(self)

    def holds_values(self, name: str) -> bool:
        """Whether a column is of numbers or dates, and not of categories.

        :meta private:
        """
        [name] = self._table.require([name])
        return name not in self._roles.categorical and self._table.guess_kind(name) != "category"

    def read_targets(self) -> np.ndarray | None:
        """The first target before any encoding: the names of the classes, or else numbers.

        :meta private:
        """
        if (name := next(iter(self._roles.targets), None)) is None:
            return None
        with self._taking_blame():
            are_classes = holds_classes(keep_labelled(self._table, name, self._roles), name, self._roles)
            return self._table.read_labels(name) if are_classes else self._table.read_numbers(name)

    def _keep_labelled(self, table: Table, targets: Sequence[str], classes: Sequence[str]) -> Table:
        """The rows that have any of the ``targets``."""
        gaps = {target: find_unlabelled(table, target, classes) for target in targets}
        for target in (target for target in targets if gaps[target].all()):
            raise InputError(f"{table.name}: the target {target!r} is missing in every row.", None, "target")
        target, unlabelled = targets[0], np.all(list(gaps.values()), axis=0)
        if not unlabelled.any():
            return table
        if table.guess_kind(target) == "category":
            self._dropped = list(table.take(unlabelled).read_categories(target).count())
        report_unlabelled(table.name, int(unlabelled.sum()), self._dropped)
        return table.take(~unlabelled)

    def _asks_for(self, recipe: TableRecipe) -> bool:
        """Whether ``recipe`` obeys all that was said of the columns."""

        def spell(name: str) -> str:
            return self._table.find(name) or name

        roles = self._roles
        kinds = {spell(column.name): type(column) for column in recipe.features}
        media = [*roles.texts, *roles.pictures]
        ignored = {spell(name) for name, reason in recipe.left_out.items() if reason == "as asked"}
        ignored |= {name for name in self._table.columns if redactor.hide(name) in ignored}
        if roles.targets and recipe.targets and [spell(each.name) for each in recipe.targets] != list(roles.targets):
            return False
        for name, target in zip(roles.targets, recipe.targets, strict=False):
            task = "classification" if isinstance(target, CategoryColumn) else "regression"
            classes = roles.classes and [read_label(each, ".") for each in roles.classes]
            if roles.tasks[name] not in ("auto", task) or (classes and classes != recipe.classes):
                return False
        return (
            roles.embed == recipe.embeds
            and [[*roles.texts], [*roles.pictures]] == [[*map(spell, each)] for each in (recipe.texts, recipe.pictures)]
            and (roles.features is None or {*roles.features} - {*roles.ignore, *media} == kinds.keys())
            and not kinds.keys() & {*roles.ignore, *roles.targets, roles.weights, roles.id_column}
            and (roles.features is not None or ignored & {*self._table.columns} <= {*roles.ignore})
            and all(issubclass(kinds.get(name, CategoryColumn), CategoryColumn) for name in roles.categorical)
        )

    def _fit(self) -> tuple[TableRecipe, Encoded]:
        if self.fitted is None:
            recipe = self._leader.get_recipe() if isinstance(self._leader, Dataset) else self._leader
            self.fitted = self._fit_afresh() if recipe is None else self._fit_like(recipe)
        return self.fitted

    def _fit_afresh(self) -> tuple[TableRecipe, Encoded]:
        table = self._table
        with self._taking_blame():
            recipe = fit_recipe(table, self._roles)
        matrix = self._encode(recipe, Surprises())
        log.info("\n  ".join([f"{table.name}: fitted on {count(len(table), 'row')}.", *recipe.describe()]))
        if self._preprocessor is not None:
            if not isinstance(matrix, DenseDesignMatrix):
                message = "A table with weights or several targets takes no preprocessor."
                raise InputError(message, self._origin, "preprocessor")
            matrix.apply_preprocessor(self._preprocessor, can_fit=True)
            recipe.preprocessor = matrix.get_recipe()
            if len(matrix) != len(table):
                message = "A table's preprocessor must keep all rows. Use a Split."
                raise InputError(message, self._origin, "preprocessor")
        return recipe, matrix

    def _fit_like(self, recipe: TableRecipe) -> tuple[TableRecipe, Encoded]:
        if lost := [label for label in self._dropped if label in (recipe.classes or ())]:
            message = f"{lost[0]!r} is a class of the training set, but a gap here. Give this table not_missing too."
            raise InputError(message, self._origin, "not_missing")
        surprises = Surprises()
        matrix = self._encode(recipe, surprises)
        report_surprises(self._table.name, surprises)
        if not isinstance(matrix, DenseDesignMatrix):
            return recipe, matrix
        if not can_repeat(take_apart(recipe)[1]):
            matrix.apply_preprocessor(self._find_preprocessor())
        elif recipe.preprocessor is not None:
            matrix.set_design_matrix(recipe.preprocessor.transform(matrix.get_design_matrix()))
        return recipe, matrix

    def _find_preprocessor(self) -> Any:
        """The object that was fitted."""
        return self._leader._find_preprocessor() if isinstance(self._leader, TableDataset) else self._preprocessor

    def _encode(self, recipe: TableRecipe, surprises: Surprises) -> Encoded:
        table, roles = self._table, self._roles
        sources: dict[str, tuple[Space, Any]] = {}
        with self._taking_blame():
            X = recipe.encode_features(table, surprises)
            self._read_items(recipe)
            if recipe.targets and len(roles.targets) not in (0, len(recipe.targets)):
                names = listing([each.name for each in recipe.targets])
                raise InputError(f"This table needs the targets of the training set, {names}.", None, "target")
            for name, target in zip(roles.targets, recipe.targets, strict=False):
                own = recipe.for_target(target)
                space = IndexSpace(len(own.classes)) if own.classes else VectorSpace(1)
                if not recipe.further_targets:
                    sources["targets"] = space, own.encode_targets(table, name)
                else:
                    [name] = table.require([target.name], "target")
                    gaps = find_unlabelled(table, name, own.classes or ())
                    sources[target.name] = space, own.encode_with_gaps(table, name, gaps)
            if roles.weights is not None:
                sources[WEIGHTS] = VectorSpace(1), recipe.encode_weights(table, roles.weights)
        if sources.keys() <= {"targets"}:
            y = sources["targets"][1] if sources else None
            return DenseDesignMatrix(X=X, y=y, y_labels=len(recipe.classes) if recipe.classes else None)
        sources = {"features": (VectorSpace(X.shape[1]), X), **sources}
        specs = join_sources({source: space for source, (space, _) in sources.items()})
        return VectorSpacesDataset([values for _, values in sources.values()], specs)

    def _read_items(self, recipe: TableRecipe) -> None:
        self._items = {source: recipe.read_items(self._table, source, self._folder) for source in recipe.media}
        items = [each for column in self._items.values() for each in column]
        if items:
            check_pictures(dict.fromkeys(each for each in items if isinstance(each, Picture)))
            facts = [each.size if isinstance(each, Picture) else each for each in items]
            self.items_checksum = zlib.crc32(ascii(facts).encode())

    @contextlib.contextmanager
    def _taking_blame(self) -> Iterator[None]:
        """Make errors point at this dataset's place in the config."""
        try:
            yield
        except InputError as error:
            error.culprit = error.culprit or self._origin
            error.argument = error.argument or "path"
            raise


def _read_values(table: Table, name: str, column: Column | None) -> np.ndarray:
    """A number for each cell that does not depend on how the file spells it."""
    if isinstance(column, NumberColumn):
        return column.read(table, name)
    return table.read_categories(name).map(lambda label: zlib.crc32(label.encode(errors="replace")), np.float64)


def _as_texts(value: Any) -> list[str]:
    if value is None:
        return []
    return [str(value)] if isinstance(value, str | int | float) else list(map(str, value))


def _keep_weighted(table: Table, weights: str) -> Table:
    """A row that counts for nothing must not shape the encodings either, nor be all that a model is judged on."""
    is_void = table.read_numbers(weights) == 0
    if is_void.all():
        raise InputError(f"{table.name}: the weight {weights!r} is 0 in every row.", None, "weights")
    if not is_void.any():
        return table
    log.warning("%s: left out %s with a weight of 0.", table.name, count(int(is_void.sum()), "row"))
    return table.take(~is_void)
