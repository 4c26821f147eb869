BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE call_counts (
	hour BIGINT NOT NULL, 
	profile TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	calls BIGINT NOT NULL, 
	duration_ms DOUBLE NOT NULL, 
	PRIMARY KEY (hour, profile, tool, outcome)
);
INSERT INTO "call_counts" VALUES(1770973200000000,'scribe','','denied',2,0.0);
INSERT INTO "call_counts" VALUES(1798192800000000,'keeper','task_inbox','ok',4,32.716);
INSERT INTO "call_counts" VALUES(1798192800000000,'keeper','memory','ok',4,49.419);
INSERT INTO "call_counts" VALUES(1798192800000000,'keeper','creator_inbox','ok',1,2.511);
INSERT INTO "call_counts" VALUES(1798192800000000,'keeper','echo','failed',1,0.0);
INSERT INTO "call_counts" VALUES(1798192800000000,'keeper','','denied',1,0.122);
INSERT INTO "call_counts" VALUES(1798192800000000,'keeper','runtime_info','ok',1,81.94);
CREATE TABLE calls (
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	action TEXT NOT NULL, 
	state TEXT NOT NULL, 
	ok BOOLEAN, 
	denied BOOLEAN NOT NULL, 
	arguments TEXT, 
	result TEXT, 
	repairs TEXT, 
	burst_tick BIGINT, 
	started_at BIGINT NOT NULL, 
	duration_ms DOUBLE, 
	due_at BIGINT, 
	"key" TEXT, 
	key_index INTEGER, 
	key_count INTEGER, 
	fingerprint TEXT, 
	held_until BIGINT, 
	repeats TEXT, 
	decided_by TEXT, 
	decided_at BIGINT, 
	original TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "calls" VALUES('0064ab1a77e4100d0f59d2b9','scribe','web_search','','done',0,1,'{"action":"search","query":"post codes"}','{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}',NULL,NULL,1770976740000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"type":"boundary_request","profile":"scribe","tick_index":null,"requested_capability":"web_search","reason":"Not on the allowlist.","risk_level":"med","proposed_limits":{},"timestamp":"2026-02-13T09:59:00Z","tool_args":{"action":"search","query":"post codes"},"denial_payload":{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}}');
INSERT INTO "calls" VALUES('0064ab1a77e410006b3b15a5','scribe','web_search','','done',0,1,'{"action":"search","query":"post codes"}','{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}',NULL,NULL,1770976740000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"type":"boundary_request","profile":"scribe","tick_index":null,"requested_capability":"web_search","reason":"Not on the allowlist.","risk_level":"med","proposed_limits":{},"timestamp":"2026-02-13T09:59:00Z","tool_args":{"action":"search","query":"post codes"},"denial_payload":{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}}');
INSERT INTO "calls" VALUES('00663732517866c78775deff','keeper','task_inbox','add','done',1,0,'{"action":"add","task":"Finished \u0000 \u6e29\u5ba4"}','{"status":"added","id":"b54dfe527c9b"}','[]',NULL,1798196054951532,6.08,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('00663732517d6f7ef634c643','keeper','task_inbox','next','done',1,0,'{"action":"next"}','{"status":"found","task":{"id":"b54dfe527c9b","task":"Finished \u0000 \u6e29\u5ba4","from":"keeper","created_at":"2026-12-25T10:54:14.957537+00:00","attempt":1,"lease_expires_at":"2026-12-25T11:04:14.973326+00:00"}}','[]',NULL,1798196054972151,7.723,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('0066373251810d45824a3a43','keeper','task_inbox','ack','done',1,0,'{"action":"ack","task_id":"b54dfe527c9b","result":"Done."}','{"status":"acknowledged","id":"b54dfe527c9b"}','[]',NULL,1798196054986964,4.292,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637325184eba505c378ea','keeper','task_inbox','add','done',1,0,'{"action":"add","task":"Waiting"}','{"status":"added","id":"408e6cf7cd70"}','[]',NULL,1798196055002810,14.621,1798282455017431,'a-key',0,1,'c1a1a0369354f01f5c444c7b',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('00663732518a1ca4ec00a538','keeper','memory','add','done',1,0,'{"action":"add","text":"The gate is red.","tags":["gate"]}','{"status":"stored","id":"d457f7632148","scope":"keeper","category":"other"}','[]',NULL,1798196055024074,20.794,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('0066373251911b74430d4bcd','keeper','memory','update','done',1,0,'{"action":"update","memory_id":"d457f7632148","text":"The gate is green."}','{"status":"updated","id":"d457f7632148","version":2}','[]',NULL,1798196055052727,7.055,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('0066373251943eb8523c89f2','keeper','memory','add','done',1,0,'{"action":"add","text":"A mistake."}','{"status":"stored","id":"c32a0834d41d","scope":"keeper","category":"other"}','[]',NULL,1798196055065579,6.236,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('00663732519794cd7a131f29','keeper','memory','delete','done',1,0,'{"action":"delete","memory_id":"c32a0834d41d"}','{"status":"deleted","id":"c32a0834d41d"}','[]',NULL,1798196055079244,15.334,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('00663732519d8d5589d002f6','keeper','creator_inbox','send','done',1,0,'{"action":"send","subject":"May I?","body":"Please."}','{"status":"sent","id":"0d3f8742a9fd"}','[]',NULL,1798196055103701,2.511,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('0066373251a6f61d8170532b','keeper','echo','','rejected',0,0,'{"message":"no"}','{"error":"REJECTED","message":"The operator rejected this call.","reason":null}','[]',NULL,1798196055142241,NULL,1798282455166881,NULL,NULL,NULL,'2002bf676342966f3d1b7e8b',1829732055144824,NULL,'operator',1798196055166858,NULL);
INSERT INTO "calls" VALUES('0066373251b0207e43366ec6','keeper','no_such_tool','','done',0,1,'{}','{"error":"TOOL_NOT_ALLOWED","tool":"no_such_tool","how_to_enable":"profiles/keeper.yaml -> allowed_tools"}','[]',NULL,1798196055179783,0.122,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('0066373251b1172891b7e579','keeper','runtime_info','','done',1,0,'{}','{"agent":"keeper","provider":null,"model":null,"temperature":null,"window_size":null,"policy":{"stasis_mode":false,"calls_per_minute":null,"approval_ttl_seconds":31536000.0},"allowed_tools":["*"],"require_approval":["echo"],"memory":{"enabled":true,"scopes":["shared","keeper"],"max_items":20,"similarity_threshold":0.85},"directives":{"enabled":true,"scopes":["shared","keeper"],"max_sections":5},"base_url_host":null,"execution_mode":"interactive","sandbox":"bubblewrap","now":"2026-12-25T10:54:15.265546+00:00","diff":[],"diff_count":0}','[]',NULL,1798196055183730,81.94,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE keys (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "keys" VALUES('f0d0567b','profile','keeper','df3bed19c0fb5cd70347ddf7fb13d708497f7972607776f7bbe44717eae008ff',1798196056413110);
CREATE TABLE memories (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	scope TEXT NOT NULL, 
	category TEXT NOT NULL, 
	tags TEXT NOT NULL, 
	tier TEXT NOT NULL, 
	topic_id TEXT, 
	source TEXT, 
	created_at BIGINT NOT NULL, 
	updated_at BIGINT, 
	deleted_at BIGINT, 
	erased BOOLEAN NOT NULL, 
	digest TEXT NOT NULL, 
	text TEXT NOT NULL, 
	terms TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "memories" VALUES(1,'2c3d4e5f6a01',2,1,'shared','project','["greenhouse"]','canon',NULL,'tool',1769958000000000,1770480000000000,NULL,0,'ae15a837c5b1581004a388b3','The greenhouse heater starts at 4 °C.','the greenhous heater start at 4 ° c');
INSERT INTO "memories" VALUES(2,'2c3d4e5f6a02',1,2,'shared','preference','[]','canon',NULL,'tool',1770044400000000,NULL,NULL,0,'8c4fdd8dcaa171c5e1036a78','The operator prefers short weekly reports.','the oper prefer short week report');
INSERT INTO "memories" VALUES(3,'2c3d4e5f6a03',1,3,'scout','project','[]','register','open_orders','tool',1770130800000000,NULL,NULL,0,'f8ed62d04fe6f49631c0c671','Order POL-358 holds the tomato seeds.','order pol 358 pol358 hold the tomato seed');
INSERT INTO "memories" VALUES(4,'2c3d4e5f6a04',2,4,'shared','project','[]','canon',NULL,'tool',1770217200000000,1770566400000000,1770566400000000,0,'5aba93d02df3ad4cd83cfaae','The old pump is in the north shed.','');
INSERT INTO "memories" VALUES(5,'2c3d4e5f6a05',1,5,'scribe','other','[]','canon',NULL,'tool',1770303600000000,NULL,NULL,0,'65a009e33407612675ca1a4e','温室の鍵は青い箱にある。','温室 室の の鍵 鍵は は青 青い い箱 箱に にあ ある 温 室 鍵 青 箱');
INSERT INTO "memories" VALUES(6,'d457f7632148',2,7,'keeper','other','["gate"]','canon',NULL,'tool',1798196055038985,1798196055055953,NULL,0,'c023fe3d3f452991f05b9de9','The gate is green.','the gate is green');
INSERT INTO "memories" VALUES(7,'c32a0834d41d',2,9,'keeper','other','[]','canon',NULL,'tool',1798196055070620,1798196055083671,1798196055082978,0,'717aa7353a033e52bd8ac346','A mistake.','');
CREATE TABLE memory_versions (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	line TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "memory_versions" VALUES(1,'2c3d4e5f6a01',1,'9c05cbd28fe4494fbd8961fa','{"id":"2c3d4e5f6a01","version":1,"created_at":"2026-02-01T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"shared","category":"project","tags":["greenhouse"],"deleted_at":null,"text":"The greenhouse heater starts at 6 \u00b0C."}');
INSERT INTO "memory_versions" VALUES(2,'2c3d4e5f6a02',1,'4be6cf9e1804c37c24e56577','{"id":"2c3d4e5f6a02","version":1,"created_at":"2026-02-02T09:00:00-06:00","updated_at":null,"source":"tool","scope":"shared","category":"preference","tags":[],"deleted_at":null,"text":"The operator prefers short weekly reports."}');
INSERT INTO "memory_versions" VALUES(3,'2c3d4e5f6a01',2,'14b2036448d70d32524a1ccc','{"id":"2c3d4e5f6a01","version":2,"created_at":"2026-02-01T09:00:00-06:00","updated_at":"2026-02-07T10:00:00-06:00","tier":"canon","source":"tool","scope":"shared","category":"project","tags":["greenhouse"],"deleted_at":null,"text":"The greenhouse heater starts at 4 \u00b0C."}');
INSERT INTO "memory_versions" VALUES(4,'2c3d4e5f6a03',1,'a681f5dc45c7a7387bddc20a','{"id":"2c3d4e5f6a03","version":1,"created_at":"2026-02-03T09:00:00-06:00","updated_at":null,"tier":"register","topic_id":"open_orders","source":"tool","scope":"scout","category":"project","tags":[],"deleted_at":null,"text":"Order POL-358 holds the tomato seeds."}');
INSERT INTO "memory_versions" VALUES(5,'2c3d4e5f6a04',1,'d8b6bbfc634bf1bb5e972a33','{"id":"2c3d4e5f6a04","version":1,"created_at":"2026-02-04T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"shared","category":"project","tags":[],"deleted_at":null,"text":"The old pump is in the north shed."}');
INSERT INTO "memory_versions" VALUES(6,'2c3d4e5f6a04',2,'710df825e2d472dfe67560ec','{"id":"2c3d4e5f6a04","version":2,"created_at":"2026-02-04T09:00:00-06:00","updated_at":"2026-02-08T10:00:00-06:00","tier":"canon","source":"tool","scope":"shared","category":"project","tags":[],"deleted_at":"2026-02-08T10:00:00-06:00","text":"The old pump is in the north shed."}');
INSERT INTO "memory_versions" VALUES(7,'2c3d4e5f6a05',1,'2a92a0f14b08737575480215','{"id":"2c3d4e5f6a05","version":1,"created_at":"2026-02-05T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"scribe","category":"other","tags":[],"deleted_at":null,"text":"\u6e29\u5ba4\u306e\u9375\u306f\u9752\u3044\u7bb1\u306b\u3042\u308b\u3002"}');
INSERT INTO "memory_versions" VALUES(8,'d457f7632148',1,'e393e0029cadae9e4230d9d1','{"id":"d457f7632148","version":1,"created_at":"2026-12-25T10:54:15.038985+00:00","updated_at":null,"deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":["gate"],"text":"The gate is red.","scope":"keeper"}');
INSERT INTO "memory_versions" VALUES(9,'d457f7632148',2,'0848ad13ba384a74ebb7ed0d','{"id":"d457f7632148","version":2,"created_at":"2026-12-25T10:54:15.038985+00:00","updated_at":"2026-12-25T10:54:15.055953+00:00","deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":["gate"],"text":"The gate is green.","scope":"keeper"}');
INSERT INTO "memory_versions" VALUES(10,'c32a0834d41d',1,'beccebc5166486b70a3c8e91','{"id":"c32a0834d41d","version":1,"created_at":"2026-12-25T10:54:15.070620+00:00","updated_at":null,"deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":[],"text":"A mistake.","scope":"keeper"}');
INSERT INTO "memory_versions" VALUES(11,'c32a0834d41d',2,'e06cd329f6ae257dea226ac3','{"id":"c32a0834d41d","version":2,"created_at":"2026-12-25T10:54:15.070620+00:00","updated_at":"2026-12-25T10:54:15.083671+00:00","deleted_at":"2026-12-25T10:54:15.082978+00:00","tier":"canon","source":"tool","category":"other","tags":[],"text":"A mistake.","scope":"keeper"}');
CREATE TABLE messages (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	sender TEXT NOT NULL, 
	type TEXT NOT NULL, 
	priority TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	body TEXT NOT NULL, 
	needs_approval BOOLEAN NOT NULL, 
	status TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	original TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "messages" VALUES(1,'1b2c3d4e5f01','scout','warning','high','Frost expected','The forecast shows -2 °C on Thursday.',0,'unread',1770890400411104,'{"id":"1b2c3d4e5f01","from":"scout","type":"warning","priority":"high","subject":"Frost expected","body":"The forecast shows -2 \u00b0C on Thursday.","needs_approval":false,"status":"unread","created_at":"2026-02-12T10:00:00.411104+00:00"}');
INSERT INTO "messages" VALUES(2,'1b2c3d4e5f02','scribe','tool_request','normal','May I use web_search?','I need it to check <b>addresses</b>.',1,'unread',1770976800000000,'{"id":"1b2c3d4e5f02","from":"scribe","type":"tool_request","priority":"normal","subject":"May I use web_search?","body":"I need it to check <b>addresses</b>.","needs_approval":true,"status":"unread","created_at":"2026-02-13T10:00:00+00:00"}');
INSERT INTO "messages" VALUES(3,'0d3f8742a9fd','keeper','message','normal','May I?','Please.',0,'replied',1798196055104518,NULL);
CREATE TABLE notices (
	seq INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	due_at BIGINT NOT NULL, 
	PRIMARY KEY (seq)
);
CREATE TABLE rate_hits (
	profile TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY (profile, number)
);
CREATE TABLE replies (
	seq INTEGER NOT NULL, 
	profile TEXT NOT NULL, 
	message_id TEXT, 
	body TEXT, 
	approved BOOLEAN, 
	call_id TEXT, 
	at BIGINT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "replies" VALUES(1,'keeper','0d3f8742a9fd','Yes.',NULL,NULL,1798196055116964);
INSERT INTO "replies" VALUES(2,'keeper',NULL,NULL,NULL,'0066373251a6f61d8170532b',1798196055167915);
CREATE TABLE sessions (
	digest TEXT NOT NULL, 
	key_digest TEXT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE snapshots (
	profile TEXT NOT NULL, 
	snapshot TEXT NOT NULL, 
	PRIMARY KEY (profile)
);
INSERT INTO "snapshots" VALUES('keeper','{"agent":"keeper","provider":null,"model":null,"temperature":null,"window_size":null,"policy":{"stasis_mode":false,"calls_per_minute":null,"approval_ttl_seconds":31536000.0},"allowed_tools":["*"],"require_approval":["echo"],"memory":{"enabled":true,"scopes":["shared","keeper"],"max_items":20,"similarity_threshold":0.85},"directives":{"enabled":true,"scopes":["shared","keeper"],"max_sections":5},"base_url_host":null,"execution_mode":"interactive","sandbox":"bubblewrap"}');
CREATE TABLE tasks (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	sender TEXT, 
	task TEXT NOT NULL, 
	status TEXT NOT NULL, 
	result TEXT, 
	attempt INTEGER NOT NULL, 
	max_attempts INTEGER, 
	created_at BIGINT NOT NULL, 
	done_at BIGINT, 
	acked_at BIGINT, 
	lease_expires_at BIGINT, 
	original TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "tasks" VALUES(1,'0a1b2c3d4e01','scout',NULL,'Find frost dates for the valley','acknowledged',NULL,0,NULL,1770710400120000,1770710700000001,1770710940000000,NULL,'{"id":"0a1b2c3d4e01","profile":"scout","status":"acknowledged","created_at":"2026-02-10T08:00:00.120000+00:00","done_at":"2026-02-10T08:05:00.000001+00:00","task":"Find frost dates for the valley","acked_at":"2026-02-10T08:09:00+00:00"}');
INSERT INTO "tasks" VALUES(2,'0a1b2c3d4e02','scout',NULL,'Compare seed suppliers','done',NULL,0,NULL,1770796800000000,1770796860000000,NULL,NULL,'{"id":"0a1b2c3d4e02","profile":"scout","status":"done","created_at":"2026-02-11T08:00:00+00:00","done_at":"2026-02-11T08:01:00+00:00","task":"Compare seed suppliers"}');
INSERT INTO "tasks" VALUES(3,'0a1b2c3d4e03','scout',NULL,'Second: price a rain gauge','pending',NULL,0,NULL,1770894000000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e03","profile":"scout","status":"pending","created_at":"2026-02-12T05:00:00-06:00","done_at":null,"task":"Second: price a rain gauge"}');
INSERT INTO "tasks" VALUES(4,'0a1b2c3d4e04','scout',NULL,'First: check the façade vents
and the roof','pending',NULL,0,NULL,1770886800000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e04","profile":"scout","status":"pending","created_at":"2026-02-12T09:00:00Z","done_at":null,"task":"First: check the fa\u00e7ade vents\nand the roof","origin":"cron"}');
INSERT INTO "tasks" VALUES(5,'0a1b2c3d4e05','retired',NULL,'A task for a profile with no YAML file','pending',NULL,0,NULL,1770973200000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e05","profile":"retired","status":"pending","created_at":"2026-02-13T09:00:00+00:00","done_at":null,"task":"A task for a profile with no YAML file"}');
INSERT INTO "tasks" VALUES(6,'b54dfe527c9b','keeper','keeper','Finished ￿0000 温室','acknowledged','Done.',1,5,1798196054957537,1798196054973323,1798196054990521,NULL,NULL);
INSERT INTO "tasks" VALUES(7,'408e6cf7cd70','keeper','keeper','Waiting','pending',NULL,0,NULL,1798196055017364,NULL,NULL,NULL,NULL);
CREATE TABLE vectors (
	stamp INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	seq BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	data BLOB NOT NULL
);
CREATE UNIQUE INDEX calls_key ON calls (profile, "key", key_index) WHERE key IS NOT NULL;
CREATE INDEX calls_profile ON calls (profile, id, tool, ok);
CREATE INDEX calls_due ON calls (state, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX calls_failed ON calls (id) WHERE NOT ok;
CREATE INDEX calls_tool ON calls (tool, id, profile, ok);
CREATE UNIQUE INDEX tasks_id ON tasks (id);
CREATE INDEX tasks_sent ON tasks (sender, status, created_at, seq);
CREATE INDEX tasks_leases ON tasks (lease_expires_at) WHERE lease_expires_at IS NOT NULL;
CREATE INDEX tasks_queue ON tasks (profile, status, created_at, seq);
CREATE INDEX messages_status ON messages (status, created_at, seq);
CREATE INDEX messages_newest ON messages (created_at, seq);
CREATE UNIQUE INDEX messages_id ON messages (id);
CREATE INDEX replies_profile ON replies (profile, seq);
CREATE INDEX replies_message ON replies (message_id);
CREATE UNIQUE INDEX memory_versions_id ON memory_versions (id, version, digest);
CREATE UNIQUE INDEX memories_id ON memories (id);
CREATE INDEX memories_deleted ON memories (scope, created_at, seq) WHERE deleted_at IS NOT NULL;
CREATE INDEX memories_newest ON memories (scope, created_at, seq);
CREATE UNIQUE INDEX memories_revision ON memories (revision);
CREATE INDEX memories_topic ON memories (topic_id) WHERE topic_id IS NOT NULL;
CREATE INDEX memories_digest ON memories (digest);
CREATE UNIQUE INDEX vectors_seq ON vectors (seq);
DELETE FROM "sqlite_sequence";
COMMIT;
CREATE VIRTUAL TABLE memory_words USING fts5(terms, content=memories, content_rowid=seq, tokenize=ascii);
INSERT INTO memory_words(memory_words) VALUES ('rebuild');
