"""What all routes share, and the steps that they take before their own."""

from collections.abc import Sequence

from fastapi import Request

from darkrun.server.access import Access, bearer_token
from darkrun.server.metrics import Metrics
from darkrun.server.models import Model
from darkrun.server.uploads import Upload, Uploads, is_form
from darkrun.server.work import WorkQueue


class Service:
    def __init__(self, models: Sequence[Model], access: Access, capacity: int) -> None:
        self.models = {model.name: model for model in models}
        self.access, self.metrics, self.uploads = access, Metrics(), Uploads()
        self.queue = WorkQueue(capacity, models[0].passes, self.metrics)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def require_key(request: Request) -> None:
    service_of(request).access.check_key(bearer_token(request.headers))


async def read_upload(request: Request) -> Upload:
    """Refuses what it can before the body is read. Only a form may bring the key with it."""
    service = service_of(request)
    if not is_form(request):
        await require_key(request)
    service.queue.require_room()
    upload = await service.uploads.read(request)
    service.access.check_key(bearer_token(request.headers), upload.fields.get("api_key"))
    return upload
