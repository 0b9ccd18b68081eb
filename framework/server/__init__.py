"""Running an application: settings, the boss, its workers and the command line."""
