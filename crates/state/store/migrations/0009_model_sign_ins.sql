-- The owner's sign-in at a provider of models: its registration and its tokens, encrypted.
CREATE TABLE model_sign_ins (
    provider TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
);
