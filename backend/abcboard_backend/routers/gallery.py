"""Routes for the example models."""

from fastapi import APIRouter

from abcboard_core.errors import NotFoundError
from abcboard_core.gallery import GalleryModel, load_gallery

router = APIRouter(tags=["gallery"])


@router.get("/gallery")
def list_gallery() -> list[GalleryModel]:
    """List the example models. Each name is the id of a model and of its example data."""
    return list(load_gallery().values())


@router.get("/gallery/{name}")
def get_gallery_model(name: str) -> GalleryModel:
    """Get an example model. Post its `comparison` to /comparisons to run the suggested setup."""
    if name not in load_gallery():
        raise NotFoundError(
            f"The gallery has no {name[:100]!r}. It has {', '.join(load_gallery())}."
        )
    return load_gallery()[name]
