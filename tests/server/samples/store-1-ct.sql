-- Sent as "2.25.93687023965169824849300122226014133704"
BEGIN TRANSACTION;
CREATE TABLE deliveries (  -- results on their way to the PACS
    study TEXT PRIMARY KEY REFERENCES studies ON DELETE CASCADE,
    state TEXT NOT NULL,  -- waiting, sent or failed
    attempts INTEGER NOT NULL DEFAULT 0,
    due_at REAL NOT NULL,
    problem TEXT
);
INSERT INTO "deliveries" VALUES('40afe7e11462','sent',1,1.79906130291348028186e+09,NULL);
CREATE TABLE evidence (
    study TEXT PRIMARY KEY REFERENCES studies ON DELETE CASCADE,
    content BLOB NOT NULL
);
CREATE TABLE instances (  -- DICOM objects that have been acknowledged
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    name TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    PRIMARY KEY (job, name)
);
INSERT INTO "instances" VALUES('aea44af85fe8','CT 20200401/1.2.826.0.1.3680043.8.498.11362358402767044879575764605459172571.dcm','82ea01f665473dab98417b8c9dc56142699050dc40bec64cfdeb40d32404027d');
INSERT INTO "instances" VALUES('aea44af85fe8','CT 20200401/1.2.826.0.1.3680043.8.498.52434507323959139774459032316961616809.dcm','7234ad4a262f7f5a456a1747eccb5792f89cf522d7a6a6bb953f90fb652d7905');
INSERT INTO "instances" VALUES('aea44af85fe8','CT 20200401/1.2.826.0.1.3680043.8.498.45519544778992425003686828463887641975.dcm','8abc5fa9f31b0c3d3eace9337c9be17a3ddf32ccfcc5d981b590ff63f5a5a109');
INSERT INTO "instances" VALUES('aea44af85fe8','CT 20200401/1.2.826.0.1.3680043.8.498.13272372607235506955706187617006176431.dcm','6bc9f573533c2e0d7438be48df7cd51527923cabe6deac7014f6c195201389b3');
INSERT INTO "instances" VALUES('aea44af85fe8','CT 20200401/1.2.826.0.1.3680043.8.498.59625504925829515862741619093811749638.dcm','7d8791c44512b95a9f9d52b84c172fcbdaeae05cd8d815cc7c11cd33547623d6');
INSERT INTO "instances" VALUES('aea44af85fe8','CT 20200401/1.2.826.0.1.3680043.8.498.47114884558488784472345570910333470871.dcm','8d7966a63c4ebffd6b4f8957e9059b92b1b079886fa71638f85afb57a1c316a0');
INSERT INTO "instances" VALUES('aea44af85fe8','CT 20200401/1.2.826.0.1.3680043.8.498.33943737440126731738046957849319992182.dcm','bb01944714f7cf3e2a502d7ac912d4a0db98bfb215251ca5696a94748ac1d17d');
CREATE TABLE jobs (  -- one upload, one received image or one received CT series
    id TEXT PRIMARY KEY,
    channel TEXT NOT NULL,  -- http or dicom
    folder TEXT,  -- under images/; NULL once its images have been removed
    kind TEXT,  -- what the sender said that the images are
    names TEXT NOT NULL,  -- JSON: the files and folders in it, in the order sent
    lane TEXT NOT NULL,
    state TEXT NOT NULL,  -- waiting, running or done
    revision INTEGER NOT NULL DEFAULT 1,  -- goes up when the job has to be screened again
    attempts INTEGER NOT NULL DEFAULT 0,  -- starts in a row that it may have cut short itself
    total INTEGER,  -- studies found in it
    left_out TEXT NOT NULL DEFAULT '[]',
    received_at REAL NOT NULL,
    due_at REAL NOT NULL
);
INSERT INTO "jobs" VALUES('aea44af85fe8','dicom','aea44af85fe8',NULL,'[]','long','done',7,0,1,'[]',1.79906129587497520447e+09,1.79906129687497520451e+09);
CREATE TABLE secrets (patient_key BLOB NOT NULL);
INSERT INTO "secrets" VALUES(X'0000000000000000000000000000000000000000000000000000000000000000');
CREATE TABLE studies (
    id TEXT PRIMARY KEY,
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    key TEXT NOT NULL,  -- tells it from the job's other studies, in every revision
    revision INTEGER NOT NULL,
    position INTEGER NOT NULL,
    kind TEXT,
    pile TEXT NOT NULL,  -- the worklist's group
    worry REAL NOT NULL,
    screened_at REAL NOT NULL,
    reading TEXT,  -- the label that a person gave
    read_at REAL,
    words TEXT NOT NULL,  -- what a search looks in
    entry TEXT NOT NULL,  -- JSON: its row in the worklist
    result TEXT NOT NULL,  -- JSON
    files TEXT NOT NULL,  -- JSON: paths within the job's folder
    UNIQUE (job, key)
);
INSERT INTO "studies" VALUES('40afe7e11462','aea44af85fe8','1fbef96d293f-1',7,0,'ct-scan','uncertain',2.36138446782603717011e+00,1.79906129997846531871e+09,'normal',1.79906130197876071926e+09,'40afe7e11462
ct 20200401
uncertain
a pneumonia-like opacity is neither clear nor ruled out; a person should look.
1.2.826.0.1.3680043.8.498.77803631908957767587742945359684057879
1.2.826.0.1.3680043.8.498.68586044157210097324320455775912467086','{"id": "40afe7e11462", "source": "CT 20200401", "kind": "ct-scan", "group": "uncertain", "headline": "Uncertain", "finding": 0.7227689356520741, "worry": 2.361384467826037}','{"id":"40afe7e11462","source":"CT 20200401","kind":"ct-scan","status":"uncertain","label":null,"possible":["normal","pneumonia","covid"],"most_likely":"pneumonia","probabilities":{"normal":0.2772310643479259,"pneumonia":0.39715397227000154,"covid":0.3256149633820726},"reason":"A pneumonia-like opacity is neither clear nor ruled out; a person should look.","notes":["This model was calibrated on single slices, not on whole scans."],"heatmap":"/api/results/40afe7e11462/heatmap.png","model":{"name":"tiny","sha256":"12d8427708db70251fa7121d5511e76d0073207ada5fb6d268d58e99a234c444"},"study_uid":"1.2.826.0.1.3680043.8.498.77803631908957767587742945359684057879","series_uid":"1.2.826.0.1.3680043.8.498.68586044157210097324320455775912467086","instance_uid":null,"slice_count":7,"slices":[{"index":0,"file":"CT 20200401/1.2.826.0.1.3680043.8.498.11362358402767044879575764605459172571.dcm","score":0.7264129074223569,"dropped":false,"importance":null},{"index":1,"file":"CT 20200401/1.2.826.0.1.3680043.8.498.52434507323959139774459032316961616809.dcm","score":0.5958280497186597,"dropped":false,"importance":null},{"index":2,"file":"CT 20200401/1.2.826.0.1.3680043.8.498.45519544778992425003686828463887641975.dcm","score":0.6445428742777788,"dropped":false,"importance":null},{"index":3,"file":"CT 20200401/1.2.826.0.1.3680043.8.498.13272372607235506955706187617006176431.dcm","score":0.5638556601044173,"dropped":false,"importance":null},{"index":4,"file":"CT 20200401/1.2.826.0.1.3680043.8.498.59625504925829515862741619093811749638.dcm","score":0.4462008044377911,"dropped":false,"importance":null},{"index":5,"file":"CT 20200401/1.2.826.0.1.3680043.8.498.47114884558488784472345570910333470871.dcm","score":0.41671769578244355,"dropped":false,"importance":null},{"index":6,"file":"CT 20200401/1.2.826.0.1.3680043.8.498.33943737440126731738046957849319992182.dcm","score":0.3856512901254686,"dropped":false,"importance":null}],"p":null,"votes":null}','["CT 20200401/1.2.826.0.1.3680043.8.498.11362358402767044879575764605459172571.dcm", "CT 20200401/1.2.826.0.1.3680043.8.498.52434507323959139774459032316961616809.dcm", "CT 20200401/1.2.826.0.1.3680043.8.498.45519544778992425003686828463887641975.dcm", "CT 20200401/1.2.826.0.1.3680043.8.498.13272372607235506955706187617006176431.dcm", "CT 20200401/1.2.826.0.1.3680043.8.498.59625504925829515862741619093811749638.dcm", "CT 20200401/1.2.826.0.1.3680043.8.498.47114884558488784472345570910333470871.dcm", "CT 20200401/1.2.826.0.1.3680043.8.498.33943737440126731738046957849319992182.dcm"]');
CREATE INDEX jobs_in_line ON jobs (state, lane, due_at);
CREATE INDEX jobs_by_age ON jobs (received_at) WHERE folder IS NOT NULL;
CREATE INDEX studies_by_worry ON studies (worry DESC, screened_at DESC);
CREATE INDEX deliveries_in_line ON deliveries (state, due_at);
COMMIT;
PRAGMA user_version = 1;
