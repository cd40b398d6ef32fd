"""The stage that grades traces."""
