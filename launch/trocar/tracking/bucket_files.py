"""MLflow's own access to the artifacts of a home in a bucket, through trocar's client."""

import posixpath
import shutil
from pathlib import Path

from mlflow.entities import FileInfo
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_DOES_NOT_EXIST
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from trocar.tracking.artifacts import BUCKET_SCHEMES, Artifacts, files_in
from trocar.tracking.internals import register_repository


class _Repository(ArtifactRepository):
    @property
    def _files(self) -> Artifacts:
        return Artifacts(self.artifact_uri, "")

    def log_artifact(self, local_file: str, artifact_path: str | None = None) -> None:
        file = Path(local_file)
        self._files.put({posixpath.join(artifact_path or "", file.name): file})

    def log_artifacts(self, local_dir: str, artifact_path: str | None = None) -> None:
        files = files_in(Path(local_dir)).items()
        self._files.put({posixpath.join(artifact_path or "", name): file for name, file in files})

    def list_artifacts(self, path: str | None = None) -> list[FileInfo]:
        found, below = {}, posixpath.join(path or "", "")
        for name, size in sorted(self._files.sizes(below).items()):
            top, slash, _ = name.removeprefix(below).partition("/")
            found[top] = FileInfo(below + top, bool(slash), None if slash else size)
        return list(found.values())

    def _download_file(self, remote_file_path: str, local_path: str) -> None:
        with self._files.fetched(remote_file_path) as file:
            if not file.is_file():
                raise MlflowException(f"No file {remote_file_path!r}", RESOURCE_DOES_NOT_EXIST)
            shutil.copyfile(file, local_path)


def register() -> None:
    for scheme in BUCKET_SCHEMES:
        register_repository(scheme, _Repository)
