"""What an edit asks of its 3D object."""

from typing import TYPE_CHECKING, Protocol, Self

from torch import Tensor

from ...recon.core.job import Job
from ...recon.core.render import Pictures
from ...recon.core.views import Views
from ...recon.texture.material_edit import MaterialEdit
from ..diffusion.progress import LoopProgress
from ..diffusion.view_set import ViewSet

if TYPE_CHECKING:
    from ...recon.assets.document import Document


class Reconstruction(Protocol):
    """A 3D object that views are lifted into. It never changes, and is on the CPU or `Resident`."""

    @property
    def phase(self) -> str:
        """What Live View calls the work in hand."""

    def shown(self, job: Job) -> Tensor | None:
        """Returns the pictures [V, H, W, 3] that it was last updated with, on any device."""

    def update(self, views: ViewSet, targets: Views, loop: LoopProgress | None, job: Job) -> Self:
        """Eq. 4: returns the object that best explains `targets`, one for each of `views`.

        Outside a `loop` the targets are final.
        """

    def render(self, views: ViewSet, job: Job) -> Pictures:
        """Renders the object from the cameras of `views`, on the job's device."""

    def export(
        self,
        views: ViewSet,
        faces: int,
        texture_size: int,
        job: Job,
        edit: MaterialEdit | None = None,
    ) -> "Document":
        """Returns the object as glTF with the maps of `edit`, in the user's coordinates.

        A `texture_size` of 0 is automatic.
        """
