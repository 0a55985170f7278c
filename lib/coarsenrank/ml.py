"""`Ranker` and `RankerModel`, for Spark ML's pipelines."""

from __future__ import annotations

import io
import os
from typing import Any

import pyarrow as pa
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.utils import is_remote

from coarsenrank import mappings
from coarsenrank.api import fit
from coarsenrank.execution.transfer import download_bytes, to_spark, upload_bytes
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.inputs.frames import LocalFrame, to_local_table
from coarsenrank.inputs.layouts import Layout
from coarsenrank.models.base import Model as RankingModel
from coarsenrank.preprocessing.loading import is_spark
from coarsenrank.results.prediction import predict
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.saving import read_ranking, write_ranking
from coarsenrank.settings import Settings

_SERIALIZED_TYPES: dict[str, type] = {"layout": Layout, "model": RankingModel, "settings": Settings}


# By column of `predict`, the parameter that names it.
OUTPUT_PARAMS = {
    "score": "scoreCol",
    "basis": "basisCol",
    "probability": "probabilityCol",
    "click_probability": "clickProbabilityCol",
}


def _create_param(name: str, doc: str, convert: Any = None) -> Any:
    return Param(Params._dummy(), name, doc, convert)


class _RankerStage(Params, MLReadable, MLWritable):
    """The output column parameters and the persistence of `Ranker` and `RankerModel`."""

    scoreCol = _create_param("scoreCol", "the column of scores", TypeConverters.toString)
    basisCol = _create_param(
        "basisCol", "the column of each score's basis; empty to omit it", TypeConverters.toString
    )
    clickProbabilityCol = _create_param(
        "clickProbabilityCol",
        "the column of absolute click probabilities; by default it is omitted",
        TypeConverters.toString,
    )
    probabilityCol = _create_param(
        "probabilityCol",
        "the column of choice probabilities; empty to omit it",
        TypeConverters.toString,
    )

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(
            scoreCol="score", basisCol="basis", probabilityCol="probability", clickProbabilityCol=""
        )
        self.setParams(**params)

    def setParams(self, **params: Any) -> Any:
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def write(self) -> MLWriter:
        return _StageWriter(self)

    @classmethod
    def read(cls) -> MLReader:
        return _StageReader(cls)


class Ranker(_RankerStage, Estimator):
    """Fits a ranking to a log. Its parameters are those of `coarsenrank.fit`."""

    layout = _create_param("layout", "the roles of the log's columns")
    model = _create_param("model", "by default CoarsenRank()")
    catalogue = _create_param("catalogue", "the items' attributes, titles and dates")
    settings = _create_param("settings", "accuracy and limits")
    engine = _create_param("engine", "auto, local or spark", TypeConverters.toString)

    def __init__(
        self, layout: Layout | None = None, model: RankingModel | None = None, **params: Any
    ) -> None:
        super().__init__(layout=layout, model=model, **params)

    def _fit(self, dataset: DataFrame) -> RankerModel:
        arguments = {param.name: value for param, value in self.extractParamMap().items()}
        columns = {name: arguments.pop(name) for name in OUTPUT_PARAMS.values()}
        return RankerModel(fit(dataset, **arguments), **columns)


class RankerModel(_RankerStage, Model):
    """Transforms a DataFrame with `ranking.predict`. The ranking may be a loaded one."""

    def __init__(self, ranking: Ranking, **params: Any) -> None:
        super().__init__(**params)
        self.ranking = ranking

    def _transform(self, dataset: DataFrame) -> DataFrame:
        names = {name: self.getOrDefault(param) for name, param in OUTPUT_PARAMS.items()}
        return predict(self.ranking, dataset, names=names)


class _StageWriter(MLWriter):
    """Writes through Spark, so that any storage that Spark supports works."""

    def __init__(self, stage: _RankerStage) -> None:
        super().__init__()
        self._stage = stage

    def _handleOverwrite(self, path: str) -> None:
        if is_remote():  # the base class needs a JVM in this process
            from pyspark.ml.connect.readwrite import RemoteMLWriter

            RemoteMLWriter.handleOverwrite(path, True)
        else:
            super()._handleOverwrite(path)

    def saveImpl(self, path: str) -> None:
        stage, spark = self._stage, self.sparkSession
        params = {
            param.name: stage.getOrDefault(param) for param in stage.params if stage.isSet(param)
        }
        serialized = {
            name: mappings.describe_changed_fields(value) for name, value in params.items()
        }
        if (catalogue := params.get("catalogue")) is not None:
            if isinstance(catalogue.data, str | os.PathLike):
                serialized["catalogue"]["data"] = os.fspath(catalogue.data)
            else:
                _upload_catalogue(spark, catalogue).write.parquet(f"{path}/catalogue")
                serialized["catalogue"]["data"] = None
        if isinstance(stage, RankerModel):
            write_ranking(stage.ranking, file := io.BytesIO())
            upload_bytes(spark, file.getbuffer()).write.parquet(f"{path}/data")
        DefaultParamsWriter.saveMetadata(
            stage, path, _get_metadata_context(spark), paramMap=serialized
        )


class _StageReader(MLReader):
    def __init__(self, stage_class: type) -> None:
        super().__init__()
        self._stage_class = stage_class

    def load(self, path: str) -> Any:
        spark, name = (
            self.sparkSession,
            f"{self._stage_class.__module__}.{self._stage_class.__name__}",
        )
        metadata = DefaultParamsReader.loadMetadata(path, _get_metadata_context(spark), name)
        params = metadata["paramMap"]
        for key in params.keys() & _SERIALIZED_TYPES.keys():
            params[key] = mappings.build_dataclass(_SERIALIZED_TYPES[key], params[key], key)
        if (fields := params.get("catalogue")) is not None:
            data = fields.pop("data") or spark.read.parquet(f"{path}/catalogue")
            params["catalogue"] = Catalogue(data, **fields)
        if self._stage_class is RankerModel:
            file = io.BytesIO(download_bytes(spark.read.parquet(f"{path}/data")))
            params["ranking"] = Ranking(**read_ranking(file, path))
        return self._stage_class(**params)._resetUid(metadata["uid"])


def _get_metadata_context(spark: SparkSession) -> Any:
    """Spark 3.5 reads and writes metadata through the SparkContext, and 4 through the session."""
    return spark.sparkContext if spark.version < "4" else spark


def _upload_catalogue(spark: SparkSession, catalogue: Catalogue) -> DataFrame:
    if is_spark(catalogue.data):
        return catalogue.data
    frame = LocalFrame(to_local_table(catalogue.data))
    table = pa.table(
        {name: frame.column(name) for name in catalogue.resolve(frame.columns).get_column_names()}
    )
    return to_spark(spark, table.to_pandas(), from_arrow_schema(table.schema))
