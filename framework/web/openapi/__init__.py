"""An app's description, and the page that shows it."""
