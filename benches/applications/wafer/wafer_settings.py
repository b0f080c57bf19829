import os

from wafer import settings as defaults

globals().update({name: value for name, value in vars(defaults).items() if name.isupper()})

MIDDLEWARE = ["seawall_reporter.django.Reporter", *defaults.MIDDLEWARE]

ALLOWED_HOSTS = ["app.test"]
CACHES = {
    name: {"BACKEND": "django.core.cache.backends.dummy.DummyCache"} for name in defaults.CACHES
}
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "PORT": os.environ["DATABASE_PORT"],
        "NAME": "app",
        "USER": "postgres",
        "CONN_MAX_AGE": None,
    }
}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "ERROR"},
}
