"""The keys of matrix.yaml. `python -m wheelfarm.matrix.schema` prints them as a JSON schema."""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

from packaging.version import Version
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    SkipValidation,
    model_validator,
)

from wheelfarm.cuda import Cuda
from wheelfarm.matrix import values as v
from wheelfarm.matrix.document import fold
from wheelfarm.plugins import recipe_for
from wheelfarm.upstream import DEFAULT_TORCH_INDEX

FORMAT = 1


class _Mapping(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    short_form: ClassVar[str | None] = None
    """The key that a lone value stands for."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, data: Any) -> Any:
        if cls.short_form and (data is None or isinstance(data, str)):
            return {cls.short_form: data} if data else {}
        if not isinstance(data, dict):
            return data
        return {fold(key) if fold(key) in cls.known_keys() else key: value for key, value in data.items()}

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        definition = handler.resolve_ref_schema(schema)
        if cls.short_form:
            definition["type"] = ["object", "string", "number"]
        for key in definition["properties"].values():
            key.pop("title", None)
            if not key.get("default"):
                key.pop("default", None)
        return schema


class TorchEntry(_Mapping):
    """A torch release, or a torch given as a wheel."""

    short_form = "version"

    version: v.Several[v.TorchVersion] = ()
    """A release such as 2.8.0. Alone, it means the CUDA build that the default index has."""
    cuda: v.Several[v.Toolkit] = ()
    """The builds that are wanted. Those that the default index lacks come from torch_index."""
    wheel: v.Text = ""
    """The path or URL of a nightly, vendor or in-house torch."""
    with_: v.AnyNumber[v.Text] = Field((), alias="with")
    """The paths, globs or URLs of the wheel's requirements that no index keeps."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.version) == bool(self.wheel):
            raise ValueError('needs either "version" or "wheel".')
        if self.with_ and not self.wheel:
            raise ValueError('"with" goes with "wheel".')
        if self.wheel and len(self.cuda) > 1:
            raise ValueError('a wheel has one "cuda".')
        if self.cuda and any(cuda for _, cuda in self.version):
            raise ValueError('names its CUDA twice. Leave out "cuda", or the part of the version from "+".')
        return self

    @property
    def builds(self) -> list[tuple[Version, Cuda | None]]:
        """Each release with each CUDA, which is None for the default index's."""
        return [(version, cuda) for version, named in self.version for cuda in dict.fromkeys(self.cuda or [named])]


def _options(options: dict[str, Any], context: v.Context) -> dict[str, Any]:
    return dict(recipe_for(context.package).parse_options(options))


class PackageEntry(_Mapping):
    """Versions of a package, and how to build them."""

    short_form = "version"

    version: v.Several[v.PackageVersion] = ()
    """The sdists to build. With path or git, needed only when the source does not state its version."""
    path: v.Folder | None = None
    """A folder to build, in place of an sdist."""
    git: v.Text = ""
    """A repository to build, in place of an sdist."""
    rev: v.Revision = ""
    """A branch, tag or commit. The lock pins its commit. By default, the default branch."""
    subdirectory: v.Subdirectory = ""
    """Where the project lies within path or git."""
    python: v.Several[v.Pythons] | None = None
    """Build only for these Pythons: versions or ranges."""
    torch: v.Several[v.Versions] | None = None
    """Build only for these torch releases: versions or ranges."""
    gpus: v.Several[v.KnownSet] | None = None
    """Build only for these GPU sets."""
    options: Annotated[dict[str, Any], AfterValidator(v.checked(_options))] = Field({}, validate_default=True)
    """Choices that the package's recipe offers."""
    env: dict[v.Variable, v.VariableValue] = {}
    """Variables for the build."""
    patches: v.AnyNumber[v.Patch] = ()
    """Unified diffs, applied at the top of the source after the recipe's own."""
    build_requirements: v.AnyNumber[v.RequirementText] = ()
    """What the build needs besides what the project and its recipe declare."""
    plain_version: bool | None = None
    """Publish without a local version. By default, as the recipes say."""
    reuse_across_torch: bool | None = None
    """Reuse kernels that were compiled under another torch. By default, as the recipe says."""
    debug: bool = False
    """Compile with -g and -lineinfo."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.path and self.git:
            raise ValueError('has both "path" and "git". Keep one.')
        if self.rev and not self.git:
            raise ValueError('"rev" goes with "git".')
        if self.path or self.git:
            if len(self.version) > 1:
                raise ValueError('a "path" or "git" source has one version. Write a list of entries for several.')
        elif not self.version:
            raise ValueError('needs "version", "path" or "git".')
        elif self.subdirectory:
            raise ValueError('"subdirectory" goes with "path" or "git".')
        return self


class Exclusion(_Mapping):
    """Leaves out the jobs that match all of its keys."""

    package: v.Several[v.KnownPackage] | None = None
    version: v.Several[v.Versions] | None = None
    python: v.Several[v.Pythons] | None = None
    torch: v.Several[v.Versions] | None = None
    cuda: v.Several[v.Toolkit] | None = None
    gpus: v.Several[v.KnownSet] | None = None
    platform: v.Several[v.Platform] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError("is empty, and would exclude every job.")
        return self


class MatrixFile(_Mapping):
    """The wheels that a wheelfarm builds."""

    format: Literal[1, "1"] = 1
    """The version of this file's format."""
    python: v.Several[v.Python]
    """The Pythons to build for, such as 3.11."""
    torch: v.Several[TorchEntry]
    """The torch builds to build for."""
    platforms: v.Several[v.Platform] = ("x86_64",)
    """x86_64, aarch64 or both. A builder takes the jobs of its own platform."""
    torch_index: v.IndexTemplate = DEFAULT_TORCH_INDEX
    """Where the other CUDA builds of torch are published. {cuda} stands for a name like cu128."""
    gpus: dict[v.SetName, v.Several[v.Gpu]] = Field(min_length=1)
    """Named sets of archs or cards. Each set is one fat binary."""
    # The reader checks each entry by itself, because its options depend on its name.
    packages: dict[v.PackageName, SkipValidation[v.Several[PackageEntry]]] = Field(min_length=1)
    """The packages to build, by name."""
    exclude: v.AnyNumber[Exclusion] = ()
    """Combinations to leave out."""


def json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | MatrixFile.model_json_schema(), indent=2)


if __name__ == "__main__":
    print(json_schema())
