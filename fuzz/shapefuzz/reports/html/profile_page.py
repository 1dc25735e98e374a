"""A profile as one page."""

from shapefuzz.core.profiles import Profile
from shapefuzz.reports import profiles, serving
from shapefuzz.reports.html.rendering import render


def profile_page(profile: Profile) -> str:
    return render("profile.html.j2", profile=profile, settings=serving.settings_of(profile), words=profiles)
