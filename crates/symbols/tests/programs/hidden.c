/* Defines a struct that values.c only declares. */
struct hidden { long first; int secret; } hidden_instance;
