CREATE TABLE IF NOT EXISTS sales (name TEXT PRIMARY KEY, percent INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS products (
  tenant TEXT, id BIGINT, category TEXT NOT NULL, name_en TEXT NOT NULL, name_de TEXT NOT NULL,
  cents BIGINT NOT NULL, sale TEXT REFERENCES sales,
  PRIMARY KEY (tenant, id)
);

INSERT INTO sales VALUES ('summer-sale', 20) ON CONFLICT DO NOTHING;
INSERT INTO products VALUES
  ('42', 915, 'kitchen', 'Kettle', 'Wasserkocher', 2900, NULL),
  ('42', 916, 'kitchen', 'Pan', 'Pfanne', 4500, NULL),
  ('42', 917, 'garden', 'Parasol', 'Sonnenschirm', 5000, 'summer-sale'),
  ('7', 915, 'office', 'Lamp', 'Lampe', 1900, NULL)
ON CONFLICT DO NOTHING;
