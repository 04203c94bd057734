"""The posterior regression function g_π."""
