"""scikit-learn's metadata routing, for a class that cannot inherit it without importing scikit-learn."""

from typing import Any, Self

_METADATA = {"predict": "return_std", "score": "sample_weight"}  # that each method takes


class RoutesMetadata:
    """Lets a pipeline or a search pass `return_std` to `predict`, and `sample_weight` to `score`."""

    _metadata_request: Any  # `sklearn.base.clone` copies the attribute of this name

    def get_metadata_routing(self) -> Any:
        """Return a copy of the `MetadataRequest` that says what `predict` and `score` are to be passed."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method, name in _METADATA.items():
            getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_predict_request(self, **requests: bool | str | None) -> Self:
        """Say whether `predict` is passed `return_std`, or under what name, and return the regressor."""
        return self._set_request("predict", requests)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Say whether `score` is passed `sample_weight`, or under what name, and return the regressor."""
        return self._set_request("score", requests)

    def _set_request(self, method: str, requests: dict[str, bool | str | None]) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                f"set_{method}_request is only available when metadata routing is enabled; call "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        name = _METADATA[method]
        if unknown := requests.keys() - {name}:
            raise TypeError(f"set_{method}_request takes {name}, not {', '.join(sorted(unknown))}")
        request = self.get_metadata_routing()
        if (alias := requests.get(name, UNCHANGED)) != UNCHANGED:
            getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request
        return self
