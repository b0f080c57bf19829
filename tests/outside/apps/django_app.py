"""A Django REST Framework API with session and token logins. It sets no cache header of its own."""

# The framework is installed only for the outside tests, and ships no types.
# mypy: disable-error-code="import-not-found, untyped-decorator"

import os
import secrets

import django
from django.conf import settings

settings.configure(
    SECRET_KEY=secrets.token_hex(),
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    STATIC_URL="/static/",
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": os.environ["DATABASE_FILE"],
        }
    },
    INSTALLED_APPS=[
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django.contrib.sessions",
        "rest_framework",
        "rest_framework.authtoken",
    ],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
    ],
    TEMPLATES=[
        {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
    ],
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [
            "rest_framework.authentication.TokenAuthentication",
            "rest_framework.authentication.SessionAuthentication",
        ]
    },
)
django.setup()

from django.contrib import auth
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.urls import path
from rest_framework.authtoken.models import Token
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response


def named_user(request: Request) -> User:
    return User.objects.get_or_create(username=request.data["name"])[0]


@api_view(["POST"])
def login(request: Request) -> Response:
    auth.login(request, named_user(request))
    return Response({})


@api_view(["POST"])
def token(request: Request) -> Response:
    key = Token.objects.get_or_create(user=named_user(request))[0].key
    return Response({"authorization": f"Token {key}"})


@api_view()
def shops(request: Request) -> Response:
    return Response([{"id": number, "name": f"Shop {number}"} for number in range(100)])


@api_view()
def me(request: Request) -> Response:
    return Response({"id": request.user.username or None})


@api_view()
@permission_classes([IsAuthenticated])
def prices(request: Request) -> Response:
    return Response({"price": "for members"})


urlpatterns = [
    path(view.cls.__name__, view) for view in (login, token, shops, me, prices)
]

call_command("migrate", verbosity=0)
application = get_wsgi_application()
