"""The least that Django can do with an upload, on the same web stack: write the file and sync it.

python -m benchmarks.bare_django PORT FOLDER
"""

import os
import sys
import uuid
from pathlib import Path
from typing import Any

import uvicorn
from a2wsgi import WSGIMiddleware
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, JsonResponse
from django.urls import path


def upload(request: HttpRequest) -> JsonResponse:
    name = uuid.uuid4().hex
    with Path(sys.argv[2], name).open("wb") as file:
        file.writelines(request.FILES["file"].chunks())
        file.flush()
        os.fsync(file.fileno())
    return JsonResponse({"id": name}, status=201)


urlpatterns = [path("api/v1/captures/", upload)]

if __name__ == "__main__":
    settings.configure(ROOT_URLCONF="__main__", ALLOWED_HOSTS=["*"], SECRET_KEY="unused")
    django: Any = get_wsgi_application()
    uvicorn.run(WSGIMiddleware(django, workers=12), port=int(sys.argv[1]), log_level="error", lifespan="off")
