"""Django REST framework with OAuth 2 and throttling, on the given port. It notes each status in `statuses`."""

import sys
from wsgiref.simple_server import make_server

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="dummy",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    REST_FRAMEWORK={"PAGE_SIZE": 50, "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"]},
)
django.setup()
urlpatterns = []


def main():
    from django.contrib.auth.models import Group
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.urls import include, path
    from oauth2_provider.contrib.rest_framework import OAuth2Authentication, TokenHasScope
    from oauth2_provider.models import AccessToken, Application
    from rest_framework import generics, pagination, serializers, throttling

    class Throttle(throttling.SimpleRateThrottle):
        rate = "3/second"

        def get_cache_key(self, request, view):
            return "all"

    class Row(serializers.ModelSerializer):
        class Meta:
            model = Group
            fields = ("id", "name")

    class Rows(generics.ListAPIView):
        queryset = Group.objects.order_by("id")
        serializer_class = Row
        authentication_classes = (OAuth2Authentication,)
        permission_classes = (TokenHasScope,)
        required_scopes = ("read",)
        throttle_classes = (Throttle,)

    class Offsets(pagination.LimitOffsetPagination):
        max_limit = 50

    class Cursors(pagination.CursorPagination):
        ordering = "id"

    urlpatterns.append(path("o/", include("oauth2_provider.urls")))
    for name, kind in [("pages/", pagination.PageNumberPagination), ("offsets/", Offsets), ("cursors/", Cursors)]:
        urlpatterns.append(path(name, Rows.as_view(pagination_class=kind)))
    call_command("migrate", verbosity=0)
    Group.objects.bulk_create(Group(name=f"row {n}") for n in range(230))
    Application.objects.create(
        client_id="c", client_secret="s3cret", client_type="confidential", authorization_grant_type="client-credentials"
    )
    application = get_wsgi_application()
    statuses = []

    def serve(environ, start):
        # Tokens expire early, in the middle of a read.
        if len(statuses) % 7 == 3:
            AccessToken.objects.update(expires="2000-01-01T00:00:00Z")
        response = application(environ, start)
        statuses.append(response.status_code)
        with open("statuses", "w") as file:
            print(statuses, file=file)
        return response

    make_server("127.0.0.1", int(sys.argv[1]), serve).serve_forever()


main()
