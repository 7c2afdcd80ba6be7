"""The base class of the API's response models."""

from pydantic import BaseModel, ConfigDict


class ApiModel(BaseModel):
    """The base class of response models. Attribute docstrings appear in the OpenAPI schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)
